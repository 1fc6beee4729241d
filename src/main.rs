fn main() -> std::process::ExitCode {
    gpuvitals::cli::main()
}
