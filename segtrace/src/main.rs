fn main() -> std::process::ExitCode {
    segtrace::main()
}
