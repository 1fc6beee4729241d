// Keeps a visible page up to date. Without this, the page is whole and stands still.
async function refresh() {
  if (!document.hidden && getSelection().isCollapsed) {
    let fresh = null;
    try {
      // fetch refuses an address with a password in it.
      const address = location.origin + location.pathname + location.search;
      const answer = await fetch(address, { signal: AbortSignal.timeout(20000) });
      fresh = new DOMParser().parseFromString(await answer.text(), "text/html").querySelector("main");
    } catch {
      // The notice below tells of it.
    }
    document.getElementById("stale").hidden = fresh !== null;
    if (fresh) {
      const focused = [...document.links].indexOf(document.activeElement);
      document.querySelector("main").replaceWith(fresh);
      document.links[focused]?.focus({ preventScroll: true });
    }
  }
  setTimeout(refresh, 5000);
}
setTimeout(refresh, 5000);
