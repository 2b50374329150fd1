//! `gpumem top`. It reads the records that the job saves anyway, and so cannot slow it.

mod screen;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpumem_report::Report;
use ratatui::DefaultTerminal;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::layout::Rect;
use ratatui::text::Span;

use crate::source::Source;
use crate::{output, report};

/// The size of the one screen that goes to a pipe or a file.
const PLAIN_SCREEN: Rect = Rect::new(0, 0, 100, 30);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
    /// Print one screen and exit, as it does when the output is not a terminal
    #[arg(long)]
    once: bool,
    /// The time between two readings
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = report::seconds)]
    interval: Duration,
}

pub fn top(mut arguments: Arguments) -> Result<ExitCode> {
    let mut run = arguments.source.load()?;
    if arguments.once || !io::stdout().is_terminal() {
        let mut buffer = Buffer::empty(PLAIN_SCREEN);
        screen::draw(&Report::new(&run), "", &mut buffer);
        return output::print(plain(&buffer)).map(|()| ExitCode::SUCCESS);
    }
    let mut watch = |mut terminal: DefaultTerminal| {
        let mut footer = String::new();
        while show(&mut terminal, &Report::new(&run), &footer, arguments.interval)? {
            let reading = arguments.source.load().map(|newer| run = newer);
            footer = reading.err().map(|error| format!("{error:#}")).unwrap_or_default();
        }
        Ok(ExitCode::SUCCESS)
    };
    let outcome = ratatui::try_init().map_err(Into::into).and_then(&mut watch);
    ratatui::restore();
    outcome
}

/// Shows a report for a while. Returns false if the user quits.
fn show(
    terminal: &mut DefaultTerminal,
    report: &Report,
    error: &str,
    time: Duration,
) -> Result<bool> {
    let (began, footer) = (Instant::now(), format!("q quits  {error}"));
    loop {
        terminal.draw(|frame| screen::draw(report, &footer, frame.buffer_mut()))?;
        if !event::poll(time.saturating_sub(began.elapsed()))? {
            return Ok(true);
        }
        if let Event::Key(key) = event::read()? {
            let is_interrupt =
                (key.code, key.modifiers) == (KeyCode::Char('c'), KeyModifiers::CONTROL);
            if is_interrupt || matches!(key.code, KeyCode::Char('q') | KeyCode::Esc) {
                return Ok(false);
            }
        }
    }
}

fn plain(buffer: &Buffer) -> String {
    let lines = buffer.content.chunks(buffer.area.width.into()).map(|cells| {
        let (mut line, mut at) = (String::new(), 0);
        // A wide character hides the cell after it.
        while let Some(cell) = cells.get(at) {
            line += cell.symbol();
            at += Span::raw(cell.symbol()).width().max(1);
        }
        line.trim_end().to_owned() + "\n"
    });
    lines.collect::<String>().trim_end().to_owned() + "\n"
}
