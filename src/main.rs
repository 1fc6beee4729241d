fn main() -> std::process::ExitCode {
    gpuvitals::cli::main(std::env::args_os())
}
