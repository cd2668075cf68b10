//! Writes shell commands, and takes apart those that are plain enough.

/// One word of a command that stands for exactly `text`.
pub(crate) fn quote(text: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "_-./:@,+".contains(character);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// A command whose words are exactly these.
pub(crate) fn line(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// A list for a variable such as `PATH`, of directories below the one in the variable `root`.
pub(crate) fn search_path(root: &str, directories: &[String]) -> String {
    let entry = |directory: &String| match directory.as_str() {
        "" => format!("\"${root}\""),
        directory => format!("\"${root}\"/{}", quote(directory)),
    };
    directories.iter().map(entry).collect::<Vec<_>>().join(":")
}

/// A command that runs one program, with its words as they were written, quotes and all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Simple {
    /// The `NAME=value` words before the program.
    pub variables: Vec<String>,
    /// The program and its arguments.
    pub words: Vec<String>,
}

impl Simple {
    pub fn program(&self) -> &str {
        self.words.first().map_or("", String::as_str)
    }

    pub fn words(&self) -> Vec<&str> {
        self.words.iter().map(String::as_str).collect()
    }

    fn text(&self) -> String {
        [&self.variables[..], &self.words[..]].concat().join(" ")
    }
}

/// The commands of `a && b && c`. It gives `None` for any other shell syntax, which is then best left as it is.
pub(crate) fn parse(command: &str) -> Option<Vec<Simple>> {
    let mut commands = vec![Vec::new()];
    let mut word = String::new();
    let mut open_quote = None;
    let mut characters = command.trim().chars().chain([' ']);
    while let Some(character) = characters.next() {
        match (open_quote, character) {
            (Some(quote), _) if character == quote => open_quote = None,
            (Some('\''), _) => {}
            (_, '\\' | '`' | '(') => return None,
            (Some(_), _) => {}
            (None, '\'' | '"') => open_quote = Some(character),
            (None, ';' | '|' | '<' | '>' | ')' | '#' | '!' | '\n') => return None,
            (None, ' ' | '\t' | '&') => {
                if !word.is_empty() {
                    commands.last_mut()?.push(std::mem::take(&mut word));
                }
                if character == '&' {
                    characters.next().filter(|next| *next == '&')?;
                    commands.push(Vec::new());
                }
                continue;
            }
            (None, _) => {}
        }
        word.push(character);
    }
    if open_quote.is_some() {
        return None;
    }
    let simple = |mut variables: Vec<String>| {
        let words = variables.split_off(variables.iter().position(|word| !is_assignment(word))?);
        Some(Simple { variables, words })
    };
    commands.into_iter().map(simple).collect()
}

fn is_assignment(word: &str) -> bool {
    let is_name = |name: &str| name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
    word.split_once('=').is_some_and(|(name, _)| is_name(name))
}

/// Writes the commands as `a && b`.
pub(crate) fn chain(commands: &[Simple]) -> String {
    commands.iter().map(Simple::text).collect::<Vec<_>>().join(" && ")
}

/// Makes the last program of `command` take the shell's place, where that is safe, so that it gets the signals.
pub(crate) fn with_exec(command: &str) -> String {
    let Some(mut commands) = parse(command) else { return command.to_owned() };
    if let Some(last) = commands.last_mut()
        && !["exec", ".", "eval", "cd", "exit", "command"].contains(&last.program())
    {
        // Every shell exports the variables before `exec` to the program.
        last.words.insert(0, "exec".to_owned());
    }
    chain(&commands)
}

/// Every word of a command that may be a program's name, whatever its syntax.
pub(crate) fn mentioned(command: &str) -> impl Iterator<Item = &str> {
    command.split(|character: char| character.is_whitespace() || ";&|()'\"`".contains(character))
}
