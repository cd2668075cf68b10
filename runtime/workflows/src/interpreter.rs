//! Moves a run or a branch from state to state.

use std::time::Duration;

use meitner_crds::{WorkflowChoice, WorkflowStateType, WorkflowStep};
use meitner_store_protocol::jobs::Retry;
use serde_json::{Value, json};

use crate::failure::{Failure, error_type};
use crate::limits::{MAX_ITEMS, MAX_SEARCHED_BYTES, MAX_TRANSITIONS};
use crate::{Document, Program};

const DEFAULT_TASK_TIMEOUT: Duration = Duration::from_mins(5);

/// One branch of a Parallel state, or one item of a Map.
#[derive(Clone, Debug, PartialEq)]
pub struct Branch {
    /// The name of that state.
    pub region: String,
    /// Its place among the others, from 0.
    pub index: u32,
}

/// Where a run or one of its branches is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Position {
    /// The branch, unless it is the run itself.
    pub branch: Option<Branch>,
    /// The state that it is in, or that ended it.
    pub state: String,
    /// That state's input. After [`Next::Succeed`] it is the output.
    pub document: Document,
}

/// What a [`Position`] needs in order to go on.
#[derive(Debug, PartialEq)]
pub enum Next {
    /// A function's result.
    Call(Task),
    /// That this much time passes.
    Sleep(Duration),
    /// An event from outside.
    Await {
        /// The event's name.
        event: String,
        /// How long it may take to come.
        timeout: Option<Duration>,
    },
    /// The results of branches.
    Fork(Fork),
    /// Nothing, as it has ended well.
    Succeed,
    /// Nothing, as it has ended with an error.
    Fail(Failure),
}

/// The call that a Task makes.
#[derive(Debug, PartialEq)]
pub struct Task {
    /// The function's name.
    pub function: String,
    /// The request's body.
    pub input: Document,
    /// How long one try may take.
    pub timeout: Duration,
    /// How many of the function's jobs run at once.
    pub max_running: u32,
}

/// The branches that a Parallel or a Map state runs.
#[derive(Debug, PartialEq)]
pub struct Fork {
    /// How many there are.
    pub count: u32,
    /// How many are under way at once.
    pub max_concurrency: u32,
    /// What they start with.
    pub inputs: Inputs,
}

/// The inputs of branches.
#[derive(Debug, PartialEq)]
pub enum Inputs {
    /// All get the same.
    Shared(Document),
    /// Each gets its own.
    Items(Vec<Document>),
}

/// Follows a [`Program`] for one run, and counts what that costs.
pub struct Interpreter<'a> {
    program: &'a Program,
    /// How many states the run has entered.
    pub transitions: u32,
    /// How many bytes paths have searched since the interpreter was made.
    pub searched: usize,
    /// How many of those were searched for the latest output, or on the way into the latest state.
    searched_in_call: usize,
}

impl<'a> Interpreter<'a> {
    /// Takes up a run that has entered `transitions` states so far.
    pub fn new(program: &'a Program, transitions: u32) -> Self {
        Self { program, transitions, searched: 0, searched_in_call: 0 }
    }

    /// Enters the position's state, and goes on through any Choices.
    pub fn enter(&mut self, position: &mut Position) -> Next {
        self.try_enter(position).unwrap_or_else(Next::Fail)
    }

    /// What a state passes on once it has a result: its `resultPath` and then its `outputPath` are applied.
    pub fn output(&mut self, position: &Position, result: Document) -> Result<Document, Failure> {
        self.searched_in_call = 0;
        let step = self.step(position)?;
        let merged = self.put(&position.document, &step.result_path, result)?;
        self.select(&merged, &step.output_path)
    }

    /// Leaves the position's state with its output or its error, and enters the next.
    ///
    /// An error that the state does not catch is returned, and the position stays as it is.
    pub fn leave(&mut self, position: &mut Position, output: Result<Document, Failure>) -> Result<Next, Failure> {
        let step = self.step(position)?;
        let (next, document) = match output {
            Ok(document) => (step.next.as_str(), document),
            Err(failure) => self.catch(step, &position.document, failure)?,
        };
        position.document = document;
        if next.is_empty() {
            return Ok(Next::Succeed);
        }
        position.state = next.to_owned();
        Ok(self.enter(position))
    }

    /// The call of the Task that the position is in.
    pub fn task(&mut self, position: &Position) -> Result<Task, Failure> {
        let step = self.step(position)?;
        let function = step.function.as_ref().map(|function| function.name.clone()).unwrap_or_default();
        Ok(Task {
            input: self.select(&position.document, &step.input_path)?,
            timeout: step.timeout().unwrap_or(DEFAULT_TASK_TIMEOUT),
            max_running: self.program.max_running(&function),
            function,
        })
    }

    /// How long a Task waits after a failed attempt, if it has another. `draw` is a random number from 0 to 1.
    pub fn retry_delay(&self, position: &Position, attempt: u32, failure: &Failure, draw: f64) -> Option<Duration> {
        let policy = self.step(position).ok()?.retry.as_ref().or(self.program.spec().default_retry.as_ref())?;
        let retry = Retry {
            max_attempts: policy.max_attempts(),
            backoff_base: policy.backoff_base(),
            backoff_cap: policy.backoff_cap(),
            jitter: policy.jitter(),
        };
        (failure.is_retryable() && attempt < retry.max_attempts).then(|| retry.delay(attempt, draw))
    }

    fn step(&self, position: &Position) -> Result<&'a WorkflowStep, Failure> {
        let missing = || Failure::fatal(error_type::PERMANENT, format!("there is no state {}", position.state));
        self.program.step(position.branch.as_ref(), &position.state).ok_or_else(missing)
    }

    fn try_enter(&mut self, position: &mut Position) -> Result<Next, Failure> {
        self.searched_in_call = 0;
        let mut step = self.count_entry(position)?;
        if step.kind == WorkflowStateType::Choice {
            let value = position.document.parse()?;
            while step.kind == WorkflowStateType::Choice {
                position.state = self.choose(step, position, &value)?.to_owned();
                step = self.count_entry(position)?;
            }
        }
        match step.kind {
            WorkflowStateType::Task => self.task(position).map(Next::Call),
            WorkflowStateType::Parallel | WorkflowStateType::Map => self.fork(position).map(Next::Fork),
            WorkflowStateType::Wait if step.event.is_empty() => Ok(Next::Sleep(step.duration().unwrap_or_default())),
            WorkflowStateType::Wait => Ok(Next::Await { event: step.event.clone(), timeout: step.timeout() }),
            WorkflowStateType::Succeed => Ok(Next::Succeed),
            WorkflowStateType::Fail | WorkflowStateType::Choice => {
                Err(Failure::fatal(error_type::FAILED, format!("the Fail state {} was reached", position.state)))
            }
        }
    }

    fn count_entry(&mut self, position: &Position) -> Result<&'a WorkflowStep, Failure> {
        if self.transitions >= MAX_TRANSITIONS {
            return Err(Failure::limit(format!("a run may enter at most {MAX_TRANSITIONS} states")));
        }
        self.transitions += 1;
        self.step(position)
    }

    /// The name of the state that a Choice leads to. `value` is the position's document.
    fn choose(&mut self, step: &'a WorkflowStep, position: &Position, value: &Value) -> Result<&'a str, Failure> {
        for rule in &step.choices {
            if self.matches(rule, value, position.document.size())? {
                return Ok(&rule.next);
            }
        }
        if step.default.is_empty() {
            let cause = format!("no rule of the state {} matched, and it has no default", position.state);
            return Err(Failure::fatal(error_type::NO_CHOICE, cause));
        }
        Ok(&step.default)
    }

    fn matches(&mut self, rule: &WorkflowChoice, value: &Value, size: usize) -> Result<bool, Failure> {
        let conditions = rule.conditions();
        let mut holding = 0;
        for (_, condition) in &conditions {
            if condition.holds(self.read(&condition.variable, value, size)?) {
                holding += 1;
            }
        }
        if rule.not.is_some() {
            Ok(holding == 0)
        } else if rule.or.is_empty() {
            Ok(holding == conditions.len())
        } else {
            Ok(holding > 0)
        }
    }

    fn fork(&mut self, position: &Position) -> Result<Fork, Failure> {
        let refuse = |cause: String| Failure::fatal(error_type::PERMANENT, cause);
        let state = self.program.spec().states.get(&position.state).filter(|_| position.branch.is_none());
        let state = state.ok_or_else(|| refuse("a branch cannot hold a Parallel or a Map state".to_owned()))?;
        let input = self.select(&position.document, &state.step.input_path)?;
        let max_concurrency = state.max_concurrency();
        if state.step.kind == WorkflowStateType::Parallel {
            return Ok(Fork { count: state.branches.len() as u32, max_concurrency, inputs: Inputs::Shared(input) });
        }
        let value = input.parse()?;
        let Some(Value::Array(items)) = self.read(&state.items_path, &value, input.size())? else {
            return Err(refuse(format!("the itemsPath {} selects no list", state.items_path)));
        };
        if items.len() > MAX_ITEMS {
            return Err(refuse(format!("a Map may have at most {MAX_ITEMS} items, and this has {}", items.len())));
        }
        let items = items.iter().map(Document::of).collect::<Result<Vec<_>, _>>()?;
        Ok(Fork { count: items.len() as u32, max_concurrency, inputs: Inputs::Items(items) })
    }

    /// The state that an error leads to, and that state's input.
    fn catch(&self, step: &'a WorkflowStep, input: &Document, error: Failure) -> Result<(&'a str, Document), Failure> {
        let found =
            step.catch.iter().find(|catch| catch.error_type == error.error_type || catch.error_type == error_type::ALL);
        let Some(catch) = found.filter(|_| error.is_catchable) else { return Err(error) };
        let description = Document::of(&json!({"errorType": error.error_type, "cause": error.cause}))?;
        Ok((&catch.next, self.put(input, &catch.result_path, description)?))
    }

    /// The first match of a path in a value whose JSON has `size` bytes.
    fn read<'v>(&mut self, text: &str, value: &'v Value, size: usize) -> Result<Option<&'v Value>, Failure> {
        let path = self.program.path(text)?;
        if path.is_search() {
            self.searched += size;
            self.searched_in_call += size;
            if self.searched_in_call > MAX_SEARCHED_BYTES {
                let most = MAX_SEARCHED_BYTES >> 20;
                return Err(Failure::limit(format!("paths such as {text} may search {most} MiB between two steps")));
            }
        }
        Ok(path.get(value))
    }

    /// The part of a document at a path, which is null if there is none.
    fn select(&mut self, document: &Document, path: &str) -> Result<Document, Failure> {
        if is_whole(path) {
            return Ok(document.clone());
        }
        let value = document.parse()?;
        Document::of(self.read(path, &value, document.size())?.unwrap_or(&Value::Null))
    }

    /// A document with a result put at a path.
    fn put(&self, document: &Document, path: &str, result: Document) -> Result<Document, Failure> {
        if is_whole(path) {
            return Ok(result);
        }
        let mut value = document.parse()?;
        self.program.path(path)?.set(&mut value, result.parse()?).map_err(|reason| {
            Failure::new(error_type::INVALID_PATH, format!("the result cannot be put at {path}: {reason}"))
        })?;
        Document::of(&value)
    }
}

fn is_whole(path: &str) -> bool {
    matches!(path, "" | "$")
}
