#[tokio::main(flavor = "current_thread")]
async fn main() -> std::process::ExitCode {
    meitner_env_app::main().await
}
