//! A pool's settings, and the presets.

use std::time::Duration;
use std::{fmt, io};

use crate::api::thread_pool::ThreadPool;
use crate::config::{
    Config, Growth, Idle, Lane, MAX_PLACES, MAX_THREADS, Options, Policy, cpus, lane_settings,
};
use crate::error::{BuildError, Reason};
use crate::observe::hooks::{Hooks, RunningTask, SlowTaskHook, TaskInfo, ThreadInfo, WorkerThread};
use crate::pool::running::report_slow_tasks;
use crate::pool::watch::spawn_auxiliary;
use crate::pool::{Executor, Pool, spawn};
use crate::sync::{JoinHandle, Mutex};
use crate::util::panic::{Panic, PanicSink};

const MIN_STACK: usize = 64 * 1024;

/// Settings for a [`ThreadPool`].
///
/// The default is a thread for [each CPU](Self::cpu_bound), started as tasks arrive, a queue of
/// 1024, and a refusal when both are full.
///
/// ```
/// use std::time::Duration;
/// use ringpool::{Growth, Policy, ThreadPool};
///
/// let pool = ThreadPool::builder()
///     .name("db")
///     .core_threads(2)
///     .max_threads(16)
///     .growth(Growth::ThreadsFirst)
///     .queue_capacity(100)
///     .policy(Policy::Wait(Duration::from_millis(50)))
///     .build()?;
/// # Ok::<(), ringpool::BuildError>(())
/// ```
///
/// A hook that is not set costs nothing. A hook may call back into the pool, and if it panics,
/// [`on_panic`](Self::on_panic) is told and the pool carries on. Setting a hook again replaces it.
/// A hook that holds its own pool's [`Executor`] keeps the pool's memory for good, as any `Arc`
/// cycle does.
#[must_use = "a builder does nothing until `build`"]
#[doc(alias = "Executors")]
pub struct Builder {
    options: Options,
    config: Config,
    lanes: Vec<(String, Lane)>,
    pub(crate) hooks: Hooks,
}

/// # Presets
impl Builder {
    /// The default settings.
    pub fn new() -> Self {
        let options = Options {
            name: "ringpool".into(),
            growth: Growth::default(),
            prestart: false,
            idle: Idle::default(),
            force_limit: 1024,
            stack_size: None,
        };
        Self { options, config: Config::default(), lanes: Vec::new(), hooks: Hooks::default() }
    }

    /// `threads` threads, and a queue of 1024.
    #[doc(alias = "newFixedThreadPool")]
    pub fn fixed(threads: usize) -> Self {
        Self::new().threads(threads)
    }

    /// One thread, which runs tasks one at a time and in order, and a queue of 1024. A policy that
    /// runs tasks elsewhere, such as `CallerRuns`, breaks both.
    #[doc(alias = "newSingleThreadExecutor")]
    pub fn single() -> Self {
        Self::fixed(1)
    }

    /// No queue, and from 0 to 512 threads as tasks need them. Each ends after 60 idle seconds.
    #[doc(alias = "newCachedThreadPool")]
    pub fn cached() -> Self {
        Self::new().core_threads(0).max_threads(512).queue_capacity(0)
    }

    /// A thread for each CPU, and a queue of 1024.
    ///
    /// The count is that of [`available_parallelism`](std::thread::available_parallelism). On Linux
    /// that reads the *calling thread's* affinity mask, and rounds a CPU quota down. So it is 1 on a
    /// thread that is pinned to one CPU, and under a quota of 1.5 CPUs.
    pub fn cpu_bound() -> Self {
        Self::fixed(cpus())
    }

    /// Two threads for each CPU, counted as for [`cpu_bound`](Self::cpu_bound), and a queue of 1024.
    pub fn io_bound() -> Self {
        Self::fixed((2 * cpus()).min(MAX_THREADS))
    }
}

/// # Settings
impl Builder {
    /// Names the pool in errors, logs and metrics, and its threads `name-1`, `name-2` and so on.
    /// The default is `ringpool`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.options.name = name.into().into();
        self
    }

    /// Threads that stay while idle. Given alone, it is also the maximum (which is at least 1).
    #[doc(alias = "corePoolSize")]
    pub fn core_threads(mut self, threads: usize) -> Self {
        self.config.core_threads = Some(threads);
        self
    }

    /// The most threads, from 1 to 65,535. Given alone, it caps the default for core.
    #[doc(alias = "maximumPoolSize")]
    pub fn max_threads(mut self, threads: usize) -> Self {
        self.config.max_threads = Some(threads);
        self
    }

    /// Both core and maximum. The default is the CPU count, as [`cpu_bound`](Self::cpu_bound) has it,
    /// on the thread that calls `build`.
    pub fn threads(self, threads: usize) -> Self {
        self.config(Config::threads(threads))
    }

    /// How many tasks the pool holds beyond one for each of its `max_threads`, up to 16,777,216. The
    /// default is 1024. With 0, a task is accepted only if a thread can take it, or could if no other
    /// [`Lane`] were using it.
    ///
    /// A queue of more than a few thousand takes memory only when a backlog needs it.
    #[doc(alias("workQueue", "SynchronousQueue"))]
    pub fn queue_capacity(mut self, tasks: usize) -> Self {
        self.config.queue_capacity = Some(tasks);
        self
    }

    /// How long a thread above core stays without work before it ends. The default is 60 s.
    #[doc(alias = "keepAliveTime")]
    pub fn keep_alive(mut self, idle_for: Duration) -> Self {
        self.config.keep_alive = Some(idle_for);
        self
    }

    /// Whether core threads also end after [`keep_alive`](Self::keep_alive). By default they stay.
    #[doc(alias = "allowCoreThreadTimeOut")]
    pub fn core_timeout(mut self, allowed: bool) -> Self {
        self.config.core_timeout = Some(allowed);
        self
    }

    /// What a full pool does. The default is [`Policy::Abort`].
    pub fn policy(mut self, policy: Policy) -> Self {
        self.config.policy = Some(policy);
        self
    }

    /// Every setting that `config` names, and its lanes. A lane that [`lane`](Self::lane) also adds
    /// has the settings of both. Where they differ, the later call wins.
    pub fn config(mut self, config: impl Into<Config>) -> Self {
        self.config = config.into().or(self.config);
        if let Some(name) = self.config.name.take() {
            self.options.name = name.into();
        }
        self.options.growth = self.config.growth.take().unwrap_or(self.options.growth);
        self.options.prestart = self.config.prestart.take().unwrap_or(self.options.prestart);
        self
    }

    /// Whether [`build`](Self::build) starts the core threads, and fails if it cannot. By default
    /// tasks start them.
    pub fn prestart(mut self, prestart: bool) -> Self {
        self.options.prestart = prestart;
        self
    }

    /// Whether a busy pool first queues or first grows. The default is [`Growth::QueueFirst`].
    pub fn growth(mut self, growth: Growth) -> Self {
        self.options.growth = growth;
        self
    }

    /// How idle workers wait. The default is [`Idle::Adaptive`].
    pub fn idle(mut self, idle: Idle) -> Self {
        self.options.idle = idle;
        self
    }

    /// How far past the capacity [forced](crate::TaskBuilder::force) tasks may queue, up to
    /// 16,777,216. The default is 1024.
    pub fn force_limit(mut self, tasks: usize) -> Self {
        self.options.force_limit = tasks;
        self
    }

    /// Lets a task expire, unrun, once it has waited for longer than this, as under
    /// [`start_by`](crate::TaskBuilder::start_by). The time that a [`run`](Executor::run) future
    /// waits for room counts, and so does the moment that an idle worker takes to reach a task.
    /// Forced tasks are exempt, and so are those of [`enqueue`](Executor::enqueue), batches, timers and
    /// keys with concurrency 1. It never starts a thread.
    ///
    /// It must be above zero. `Duration::MAX`, the default, is off.
    pub fn max_queue_wait(mut self, wait: Duration) -> Self {
        self.config.max_queue_wait = Some(wait);
        self
    }

    /// The longest that a task should queue. This is the one setting that most services need.
    ///
    /// The pool watches how fast its queue drains, and lets only as many tasks queue as can start within
    /// `delay`: see [`Stats::queue_limit`](crate::Stats::queue_limit). It grows to `max_threads` first.
    /// After that an overload is refused at once, and what is accepted is served in time. A task with a
    /// handle that still waits longer expires, as under [`max_queue_wait`](Self::max_queue_wait), unless
    /// a thread is starting for it. One from `execute` runs all the same, since nobody would be told.
    ///
    /// Choose several times the length of your longest common task, or give tasks of different lengths
    /// a [`Lane`] each. It must be above zero. `Duration::MAX`, the default, is off.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let pool = ringpool::Builder::fixed(8).target_delay(Duration::from_millis(20)).build()?;
    /// if let Err(refused) = pool.try_execute(|| println!("in time")) {
    ///     eprintln!("try again in {:?}", refused.retry_after());
    /// }
    /// # Ok::<(), ringpool::BuildError>(())
    /// ```
    pub fn target_delay(mut self, delay: Duration) -> Self {
        self.config.target_delay = Some(delay);
        self
    }

    /// Adds a [`Lane`], or configures the one called `"default"`, to which the pool's own handle
    /// submits. There may be 64, and each needs a name of its own.
    ///
    /// With a second lane, or a `max_running`, every task takes the pool's one lock.
    pub fn lane(mut self, name: impl Into<String>, lane: Lane) -> Self {
        let name = name.into();
        let lane = self.config.move_into_lane(&name, lane);
        self.lanes.push((name, lane));
        self
    }

    /// Each thread's stack, in bytes. The pool's own calls need some, so less than 64 KiB counts as
    /// that. The default is the standard library's.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.options.stack_size = Some(bytes.max(MIN_STACK));
        self
    }

    /// Checks the settings and builds the pool.
    ///
    /// # Errors
    /// If a setting is out of range, or a thread that was asked for does not start.
    pub fn build(self) -> Result<ThreadPool, BuildError> {
        let Self { options, config, lanes, hooks } = self;
        if options.name.contains('\0') {
            return Err(BuildError::invalid(
                "name",
                &options.name,
                "free of NUL characters".into(),
            ));
        }
        BuildError::check("force_limit", options.force_limit, 0, MAX_PLACES)?;
        let lanes = lane_settings(&options, config, lanes)?;
        let pool = Pool::new(options, hooks, lanes);
        let (core, pool) = (pool.limits().core, ThreadPool::new(Executor { pool, lane: None }));
        if pool.pool.hooks.on_slow_task.is_some() {
            let watched = pool.pool.clone();
            spawn_auxiliary(&pool.pool, "watchdog", move || report_slow_tasks(&watched))
                .map_err(BuildError::Watchdog)?;
        }
        if pool.pool.options.prestart {
            spawn::prestart(&pool.pool, core, core)
                .1
                .map_err(|error| BuildError::Prestart(error.into_io()))?;
        }
        Ok(pool)
    }
}

/// # Hooks
impl Builder {
    /// Starts the pool's threads. It must call [`WorkerThread::run`] on a new thread, and return
    /// that thread's handle. An error, a panic or dropping the worker unrun is a failed start.
    ///
    /// A thread that needs the new one waits until `run` begins, so the new thread must not use the
    /// pool before that. `run` waits for the factory to return. Prefer
    /// [`on_thread_start`](Self::on_thread_start) for setting a thread up: no time-out covers the
    /// destructor of a thread-local that was first used before `run`.
    ///
    /// It is called on whichever thread finds one lacking, which may be one of the pool's own.
    ///
    /// ```
    /// let pool = ringpool::Builder::new()
    ///     .thread_factory(|worker| {
    ///         std::thread::Builder::new().name(worker.name().to_uppercase()).spawn(|| worker.run())
    ///     })
    ///     .build()?;
    /// let name = pool.submit(|| std::thread::current().name().map(String::from))?.join()?;
    /// assert_eq!(name.as_deref(), Some("RINGPOOL-1"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[doc(alias = "ThreadFactory")]
    pub fn thread_factory<F>(mut self, factory: F) -> Self
    where
        F: Fn(WorkerThread) -> io::Result<JoinHandle<()>> + Send + Sync + 'static,
    {
        self.hooks.thread_factory = Some(Box::new(factory));
        self
    }

    /// Runs on each new thread, before its first task. A call that cannot be accepted without the thread
    /// waits for it. An error or a panic is a failed start: the thread runs no task, nor the stop hook.
    pub fn on_thread_start<F>(mut self, hook: F) -> Self
    where
        F: Fn(&ThreadInfo) -> io::Result<()> + Send + Sync + 'static,
    {
        self.hooks.on_thread_start = Some(Box::new(hook));
        self
    }

    /// Runs on each thread after its last task. Until it returns, the thread counts against
    /// `max_threads`, and the pool does not terminate.
    pub fn on_thread_stop(mut self, hook: impl Fn(&ThreadInfo) + Send + Sync + 'static) -> Self {
        self.hooks.on_thread_stop = Some(Box::new(hook));
        self
    }

    /// Runs on the worker before each task. The task runs even if the hook panics.
    #[doc(alias = "beforeExecute")]
    pub fn before_task(mut self, hook: impl Fn(&TaskInfo) + Send + Sync + 'static) -> Self {
        self.hooks.before_task = Some(Box::new(hook));
        self
    }

    /// Runs on the worker after each task, before its handle resolves.
    #[doc(alias = "afterExecute")]
    pub fn after_task(mut self, hook: impl Fn(&TaskInfo) + Send + Sync + 'static) -> Self {
        self.hooks.after_task = Some(Box::new(hook));
        self
    }

    /// Is called once for each task that has run for `threshold`, while it still runs, even if every
    /// worker is stuck. [`Stats::slow`](crate::Stats::slow) counts them.
    ///
    /// It runs on a thread of its own, `<name>-watchdog`, within a few milliseconds, and may call the
    /// pool. Later reports wait while it runs. Each task then costs a clock read.
    ///
    /// ```
    /// let pool = ringpool::Builder::new()
    ///     .on_slow_task(std::time::Duration::from_secs(5), |task| eprintln!("slow: {task}"))
    ///     .build()?;
    /// # Ok::<(), ringpool::BuildError>(())
    /// ```
    pub fn on_slow_task(
        mut self,
        threshold: Duration,
        hook: impl Fn(&RunningTask) + Send + Sync + 'static,
    ) -> Self {
        self.hooks.on_slow_task = Some(SlowTaskHook { threshold, hook: Box::new(hook) });
        self
    }

    /// Is told, once, of each panic that no `join` will see: in a task with no handle or a dropped
    /// one, and in a hook, handler, waker or destructor.
    #[doc(alias = "UncaughtExceptionHandler")]
    pub fn on_panic(mut self, hook: impl Fn(&Panic) + Send + Sync + 'static) -> Self {
        self.hooks.panics = PanicSink::new(hook);
        self
    }

    /// Runs on the submitter for each refusal. If the hook is itself refused, it is called again,
    /// up to eight deep.
    pub fn on_reject(mut self, hook: impl Fn(Reason) + Send + Sync + 'static) -> Self {
        self.hooks.on_reject = Some(Box::new(hook));
        self
    }

    /// Runs once, in [`Tidying`](crate::RunState::Tidying): on the last thread to end, or on the
    /// caller of `shutdown` if there is none.
    #[doc(alias = "terminated")]
    pub fn on_terminated(mut self, hook: impl FnOnce() + Send + 'static) -> Self {
        self.hooks.on_terminated = Mutex::new(Some(Box::new(hook)));
        self
    }

    /// Carries context from each submitter to its task. `capture` runs on the submitter, once the
    /// task is accepted or its future is in line for room. `enter` runs on the task's thread, and calls
    /// the task.
    ///
    /// Each call adds a layer, inside the earlier ones. A panic in either closure counts as the
    /// task's own. If `enter` returns without calling the task, the task runs afterwards.
    ///
    /// A [periodic](crate::Periodic) task captures once, at the call that begins the series, and
    /// each run enters a clone of that value.
    ///
    /// ```
    /// use std::cell::Cell;
    ///
    /// thread_local!(static REQUEST: Cell<u32> = const { Cell::new(0) });
    ///
    /// /// Puts the thread's own value back, even if the task panics.
    /// struct Restore(u32);
    ///
    /// impl Drop for Restore {
    ///     fn drop(&mut self) {
    ///         REQUEST.set(self.0);
    ///     }
    /// }
    ///
    /// let pool = ringpool::Builder::new()
    ///     .propagate(
    ///         || REQUEST.get(),
    ///         |request, task| {
    ///             let _restore = Restore(REQUEST.replace(request));
    ///             task();
    ///         },
    ///     )
    ///     .build()?;
    ///
    /// REQUEST.set(7);
    /// assert_eq!(pool.submit(|| REQUEST.get())?.join()?, 7);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn propagate<C: Clone + Send + 'static>(
        mut self,
        capture: impl Fn() -> C + Send + Sync + 'static,
        enter: impl Fn(C, &mut dyn FnMut()) + Send + Sync + 'static,
    ) -> Self {
        self.hooks.propagation.add(capture, enter);
        self
    }
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("options", &self.options)
            .field("config", &self.config)
            .field("lanes", &self.lanes)
            .finish_non_exhaustive()
    }
}

#[cfg(all(test, not(ringpool_loom)))]
mod tests {
    use crate::tests::support::{assert_is, fail};
    use crate::{Builder, JoinError};

    #[test]
    fn tiny_stack_still_has_room_for_the_pool() {
        for bytes in [0, 20_000] {
            let pool = Builder::single().stack_size(bytes).build().unwrap();
            assert_is!(pool.submit(|| fail("no")).unwrap().join(), Err(JoinError::Panicked(_)));
            assert_eq!(pool.submit(|| 7).unwrap().join().unwrap(), 7);
        }
    }
}
