//! Does what the request's path says, as `/verb/argument`.

use std::hint::black_box;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{env, fs, process, thread};

static CALLS: AtomicU32 = AtomicU32::new(0);

pub fn act(verb: &str, argument: &str) -> String {
    let number = argument.parse().unwrap_or(0);
    match verb {
        "count" => (CALLS.fetch_add(1, Ordering::Relaxed) + 1).to_string(),
        "env" => env::var(argument).unwrap_or("unset".into()),
        "read" => fs::read_to_string(format!("/{argument}")).unwrap_or("refused".into()),
        "above" => fs::read_dir(format!("/{argument}/..")).map_or("refused".into(), |all| all.count().to_string()),
        "write" => fs::write(format!("/{argument}"), "").map_or("refused", |()| "written").into(),
        "log" => {
            eprintln!("{argument}");
            String::new()
        }
        "sleep" => {
            thread::sleep(Duration::from_millis(number));
            "slept".into()
        }
        "hog" => black_box(vec![1_u8; (number as usize) << 20]).len().to_string(),
        "spin" => loop {
            black_box(());
        },
        "trap" => process::abort(),
        "exit" => process::exit(number as i32),
        _ => env::var("GREETING").unwrap_or("hello".into()),
    }
}

pub fn split(path: &str) -> (&str, &str) {
    let path = path.trim_start_matches('/');
    path.split_once('/').unwrap_or((path, ""))
}
