//! `gpuvitals health` checks that the daemon answers, for a container that has no HTTP client.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::anyhow;

use crate::cli::flags::WEB_ADDRESS;
use crate::web::Address;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// The daemon's scrape port
    #[arg(long = "web.listen-address", env = "GPUVITALS_WEB_LISTEN_ADDRESS")]
    #[arg(value_name = "ADDRESS", default_value = WEB_ADDRESS)]
    address: Address,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let address = args.address.local();
    let config = ureq::Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .timeout_global(Some(Duration::from_secs(4)));
    let agent = config.build().new_agent();
    let answer = agent.get(format!("http://{address}/-/healthy")).call();
    answer.map_err(|error| {
        anyhow!("no daemon answers at {address} ({error}); check --web.listen-address, and the daemon's log")
    })?;
    Ok(ExitCode::SUCCESS)
}
