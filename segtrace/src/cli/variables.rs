//! Options that come from `SEGTRACE_*` variables: all those of `watch`, and the global ones.
//!
//! Variables become further words of the command line. clap's own way would take an empty variable
//! for a value, and a flag that is `false` for one that was given.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, anyhow, bail};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};

pub const HELP: &str = "Each option can also come from a variable: SEGTRACE_MAX_SIZE for --max-size, \
    and so on. A flag takes true or false, and a list takes commas.";

/// The long names of the options that variables have set.
#[derive(Debug, Default)]
pub struct Sources(Vec<String>);

impl Sources {
    /// Adds the variables behind the options that `error` names.
    pub fn blame(&self, error: anyhow::Error) -> anyhow::Error {
        let message = format!("{error:#}");
        let words = || message.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        let named = self.0.iter().filter(|long| words().any(|word| word == format!("--{long}")));
        match named.map(|long| name_of(long)).collect::<Vec<_>>().join(" and ") {
            names if names.is_empty() => error,
            names => anyhow!("{message} (set by {names})"),
        }
    }
}

/// Parses `words` again, with what the variables add to the options that they have `given`.
pub fn complete(
    mut command: Command,
    mut words: Vec<OsString>,
    given: &ArgMatches,
    variable: impl Fn(&str) -> Option<OsString>,
) -> Result<(ArgMatches, Sources)> {
    command.build();
    let (mut added, mut sources) = (Vec::new(), Sources::default());
    for option in open_options(&command, given) {
        let Some(long) = option.get_long() else { continue };
        let Some(value) = variable(&name_of(long)) else { continue };
        let more = words_for(option, long, value.as_bytes().trim_ascii())?;
        sources.0.extend((!more.is_empty()).then(|| long.to_owned()));
        added.extend(more);
    }
    let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
    words.splice(end..end, added);
    match command.try_get_matches_from(words) {
        Ok(matches) => Ok((matches, sources)),
        Err(error) => {
            // What follows the first paragraph is about the command line.
            let text = error.to_string();
            let complaint = text.split("\n\n").next().unwrap_or_default();
            let complaint: Vec<_> =
                complaint.trim_start_matches("error: ").lines().map(str::trim).collect();
            Err(sources.blame(anyhow!(complaint.join(" "))))
        }
    }
}

fn name_of(long: &str) -> String {
    format!("SEGTRACE_{}", long.to_ascii_uppercase().replace('-', "_"))
}

/// Those that the command line neither gives nor rules out.
fn open_options<'a>(command: &'a Command, given: &ArgMatches) -> Vec<&'a Arg> {
    let watch = command.find_subcommand("watch").zip(given.subcommand_matches("watch"));
    let is_given = |option: &Arg| {
        // Some may also stand before the subcommand.
        [Some(given), watch.map(|(_, given)| given)].into_iter().flatten().any(|given| {
            given.ids().any(|id| id == option.get_id())
                && given.value_source(option.get_id().as_str()) == Some(ValueSource::CommandLine)
        })
    };
    let scope = watch.map_or(command, |(watch, _)| watch);
    let excludes = |one: &Arg, other: &Arg| scope.get_arg_conflicts_with(one).contains(&other);
    let is_settled = |option: &Arg| {
        (scope.get_arguments().filter(|other| is_given(other)))
            .any(|other| other == option || excludes(other, option) || excludes(option, other))
    };
    (scope.get_arguments())
        .filter(|option| (watch.is_some() || option.is_global_set()) && !is_settled(option))
        .collect()
}

fn words_for(option: &Arg, long: &str, value: &[u8]) -> Result<Vec<OsString>> {
    let word = |value: &[u8]| {
        let mut word = OsString::from(format!("--{long}="));
        word.push(OsStr::from_bytes(value));
        (!value.is_empty()).then_some(word)
    };
    Ok(match option.get_action() {
        ArgAction::Set => word(value).into_iter().collect(),
        ArgAction::Append => {
            value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter_map(word).collect()
        }
        ArgAction::SetTrue => match &value.to_ascii_lowercase()[..] {
            b"true" | b"1" => vec![format!("--{long}").into()],
            b"false" | b"0" | b"" => Vec::new(),
            _ => bail!(
                "invalid value '{}' for {}: give true, false, 1 or 0",
                String::from_utf8_lossy(value),
                name_of(long)
            ),
        },
        _ => Vec::new(),
    })
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, FromArgMatches};

    use super::*;
    use crate::cli::Cli;

    /// What a command line means, or its error. Both arguments are split at spaces.
    fn meaning(line: &str, variables: &str) -> Result<String, String> {
        let words: Vec<OsString> =
            ["segtrace"].into_iter().chain(line.split(' ')).map(Into::into).collect();
        let variable = |name: &str| {
            let value =
                variables.split(' ').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
            value.map(Into::into)
        };
        let given = Cli::command().try_get_matches_from(&words).unwrap();
        let (matches, _) =
            complete(Cli::command(), words, &given, variable).map_err(|it| it.to_string())?;
        Ok(format!("{:?}", Cli::from_arg_matches(&matches).unwrap()))
    }

    #[track_caller]
    fn assert_same(line: &str, variables: &str, expected: &str) {
        assert_eq!(meaning(line, variables), Ok(meaning(expected, "").unwrap()), "{variables}");
    }

    /// Each option of `watch` has a variable that does the same. A new option needs a row here.
    #[test]
    fn every_option_has_its_variable() {
        let rows = [
            ("SEGTRACE_ALL=true", "--all"),
            ("SEGTRACE_CGROUP=/a,/b", "--cgroup /a --cgroup /b"),
            ("SEGTRACE_FREQUENCY=7", "--frequency 7"),
            ("SEGTRACE_MAX_AGE=1d", "--max-age 1d"),
            ("SEGTRACE_MAX_REPEATS=3", "--max-repeats 3"),
            ("SEGTRACE_MAX_SIZE=5MB", "--max-size 5MB"),
            ("SEGTRACE_METRICS=[::1]:9747", "--metrics [::1]:9747"),
            ("SEGTRACE_ON_INCIDENT=tell,all", "--on-incident tell,all"),
            ("SEGTRACE_ON_INCIDENT_TIMEOUT=5s", "--on-incident-timeout 5s"),
            ("SEGTRACE_OUTPUT=/a,b", "--output /a,b"),
            ("SEGTRACE_PRINT_REPORTS=true", "--print-reports"),
            ("SEGTRACE_PROFILE_EVERY=1m", "--profile-every 1m"),
            ("SEGTRACE_REPEAT_PERIOD=1h", "--repeat-period 1h"),
            ("SEGTRACE_USER=user,0,", "--user user --user 0"),
            ("SEGTRACE_VERBOSE=1", "--verbose"),
            ("SEGTRACE_WINDOW=3s", "--window 3s"),
        ];
        for (variable, option) in rows {
            assert_same("watch", variable, &format!("watch {option}"));
            assert_ne!(meaning("watch", variable), meaning("watch", ""), "{variable}");
            assert_same("watch", variable.split_inclusive('=').next().unwrap(), "watch");
        }
        let mut command = Cli::command();
        command.build();
        let options = command.find_subcommand("watch").unwrap().get_arguments();
        for long in options.map(|it| it.get_long().unwrap()).filter(|long| *long != "help") {
            let has_row =
                rows.iter().any(|row| row.1.split(' ').next() == Some(&format!("--{long}")));
            assert!(has_row, "--{long}");
        }
    }

    /// A flag that is off conflicts with nothing.
    #[test]
    fn a_flag_can_be_off() {
        for off in ["false", "FALSE", "0", ""] {
            assert_same("watch", &format!("SEGTRACE_ALL={off} SEGTRACE_USER=a"), "watch --user a");
        }
    }

    /// The command line wins wherever the option stands, and over what it conflicts with.
    #[test]
    fn the_command_line_wins() {
        for (line, variable) in [
            ("watch --window 1s", "SEGTRACE_WINDOW=bad"),
            ("--window 1s watch", "SEGTRACE_WINDOW=2s"),
            ("--output /a watch", "SEGTRACE_OUTPUT=/b"),
            ("list --output /a", "SEGTRACE_OUTPUT=/b"),
            ("watch --user a", "SEGTRACE_USER=b"),
            ("watch --user a", "SEGTRACE_ALL=1"),
            ("watch --all", "SEGTRACE_USER=b"),
        ] {
            assert_same(line, variable, line);
        }
    }

    /// Other commands look in the same folder, and take nothing that is only `watch`'s.
    #[test]
    fn other_commands_take_the_global_options() {
        let variables = "SEGTRACE_OUTPUT=/a SEGTRACE_WINDOW=2s SEGTRACE_ALL=bad";
        assert_same("show", variables, "show --output /a");
        assert_same("-- job --flag", variables, "--output /a -- job --flag");
    }

    /// An error names the variables at fault, and no other.
    #[test]
    fn errors_name_the_variable() {
        for (variables, ending) in [
            ("SEGTRACE_ALL=yes", "'yes' for SEGTRACE_ALL: give true, false, 1 or 0"),
            ("SEGTRACE_MAX_SIZE=much", "such as 500MB or 2GiB (set by SEGTRACE_MAX_SIZE)"),
            ("SEGTRACE_FREQUENCY=-1", "(set by SEGTRACE_FREQUENCY)"),
            ("SEGTRACE_ALL=1 SEGTRACE_USER=a", "(set by SEGTRACE_ALL and SEGTRACE_USER)"),
        ] {
            let error = meaning("watch", &format!("SEGTRACE_MAX_AGE=1d {variables}")).unwrap_err();
            assert!(error.ends_with(ending) && !error.contains('\n'), "{error}");
        }
    }
}
