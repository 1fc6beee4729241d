//! Reads the secret that the daemon and its clients both take from a file.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::limits::TOKEN_FILE_BYTES;

/// Gives the file's one word, without what editors put round it.
pub fn read_token(file: &Path) -> io::Result<String> {
    let text = io::read_to_string(File::open(file)?.take(TOKEN_FILE_BYTES + 1))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    let is_word = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    if !is_word || text.len() as u64 > TOKEN_FILE_BYTES {
        return Err(io::Error::other(format!(
            "it must hold one word of ASCII in at most {TOKEN_FILE_BYTES} bytes; make one with `openssl rand -hex 32`"
        )));
    }
    Ok(token.into())
}
