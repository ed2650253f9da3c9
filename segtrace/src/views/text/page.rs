//! Lines of styled text. Everything printed passes through [`Line::add`], which makes it inert.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use textwrap::WordSplitter;
use textwrap::core::display_width;

use crate::views::inert;
pub(crate) use crate::views::wording::fit::{keep_end, keep_start};

pub(crate) const WIDTH: usize = 100;

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const STRONG: Style = Style::new().bold();
pub(crate) const FAINT: Style = Style::new().dimmed();
pub(crate) const FAILURE: Style = AnsiColor::Red.on_default().bold();
pub(crate) const NOTE: Style = AnsiColor::Yellow.on_default();
pub(crate) const ADVICE: Style = AnsiColor::Green.on_default().bold();
pub(crate) const PYTHON: Style = AnsiColor::Cyan.on_default();

#[derive(Clone, Default)]
pub(crate) struct Line {
    text: String,
    width: usize,
    /// Padding that is written only if something follows it.
    pending: usize,
}

impl Line {
    pub(crate) fn of(style: Style, text: impl AsRef<str>) -> Self {
        Self::default().add(style, text)
    }

    pub(crate) fn indented(columns: usize) -> Self {
        Self::default().pad_to(columns)
    }

    pub(crate) fn add(mut self, style: Style, text: impl AsRef<str>) -> Self {
        let text = inert(text.as_ref());
        if !text.is_empty() {
            let padding = " ".repeat(std::mem::take(&mut self.pending));
            self.text += &format!("{padding}{style}{text}{style:#}");
            self.width += display_width(&text);
        }
        self
    }

    pub(crate) fn pad_to(mut self, column: usize) -> Self {
        self.pending += column.saturating_sub(self.width);
        self.width = self.width.max(column);
        self
    }

    /// Adds `text` as a column of at least `width`, and the gap after it.
    pub(crate) fn cell(self, style: Style, text: impl AsRef<str>, width: usize) -> Self {
        let end = self.width + width.max(self::width(text.as_ref())) + 2;
        self.add(style, text).pad_to(end)
    }
}

#[derive(Default)]
pub(crate) struct Page {
    text: String,
}

impl Page {
    pub(crate) fn push(&mut self, line: Line) {
        self.text += &line.text;
        self.text.push('\n');
    }

    pub(crate) fn blank(&mut self) {
        self.push(Line::default());
    }

    /// Wraps `text` after `start`. Long words stay whole, so that a path can be copied.
    pub(crate) fn paragraph(&mut self, mut start: Line, style: Style, text: &str) {
        let indent = start.width;
        let options = textwrap::Options::new(WIDTH.saturating_sub(indent).max(20))
            .break_words(false)
            .word_splitter(WordSplitter::NoHyphenation);
        for part in textwrap::wrap(&inert(text), options) {
            self.push(start.add(style, part));
            start = Line::indented(indent);
        }
    }

    /// One write, so that the job's own output cannot land in the middle of a line.
    pub(crate) fn write_to(self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(self.text.as_bytes())
    }
}

/// The columns that `text` will take.
pub(crate) fn width(text: &str) -> usize {
    display_width(&inert(text))
}

pub(crate) fn widest<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
    texts.into_iter().map(|text| width(text)).max().unwrap_or(0)
}
