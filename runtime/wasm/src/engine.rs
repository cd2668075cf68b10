//! Wasmtime, set up once for all functions.

use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::{Config, Engine, PoolingAllocationConfig};

use crate::limits::{self, Budget};

/// How long one instance keeps a thread while others wait.
const TIME_SLICE: Duration = Duration::from_millis(5);
/// The most instances at once.
const MAX_INSTANCES: u32 = 1000;
/// Of each slot, this much is cleared by hand, which is quicker than asking the kernel.
const KEPT_RESIDENT: usize = 64 << 10;

/// What all functions share: the engine, the memory budget, and the clock that interrupts instances.
pub struct Runtime {
    pub engine: Engine,
    pub budget: Arc<Budget>,
    running: Arc<()>,
    clock: Thread,
}

/// Held by each instance. The clock ticks while any of these exists.
pub struct ActiveInstance {
    _count: Arc<()>,
}

/// The settings on which the compiler and the host must agree.
pub fn config() -> Config {
    let mut config = Config::new();
    config.epoch_interruption(true);
    config
}

impl Runtime {
    pub fn start() -> wasmtime::Result<Self> {
        let mut pool = PoolingAllocationConfig::new();
        pool.total_component_instances(MAX_INSTANCES).total_stacks(MAX_INSTANCES).total_memories(2 * MAX_INSTANCES);
        pool.total_core_instances(20 * MAX_INSTANCES).total_tables(4 * MAX_INSTANCES).max_tables_per_module(4);
        pool.table_elements(limits::TABLE_ELEMENTS).max_core_instance_size(16 << 20);
        pool.linear_memory_keep_resident(KEPT_RESIDENT).table_keep_resident(KEPT_RESIDENT);
        // The pool reserves terabytes of addresses, which not every kernel or sandbox has.
        let engine = Engine::new(config().allocation_strategy(pool)).or_else(|_| Engine::new(&config()))?;
        let running = Arc::new(());
        let ticked = engine.clone();
        let count = Arc::downgrade(&running);
        let clock = thread::spawn(move || {
            loop {
                thread::sleep(TIME_SLICE);
                ticked.increment_epoch();
                if count.strong_count() <= 1 {
                    thread::park();
                }
            }
        });
        Ok(Self { engine, budget: Budget::of_host(), running, clock: clock.thread().clone() })
    }

    /// Keeps the clock ticking for as long as the result is held.
    pub fn activate(&self) -> ActiveInstance {
        let running = ActiveInstance { _count: self.running.clone() };
        self.clock.unpark();
        running
    }
}
