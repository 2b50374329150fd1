//! A step's peak: a bar of its categories, and tables of its layers and of what would lower it.

use gpumem_report::view::StepFigures;
use gpumem_report::{size, space_name};

use super::text;

/// In the order of the categories. They are Okabe and Ito's, which the colour-blind can tell apart.
const COLOURS: [&str; 7] =
    ["#0072b2", "#56b4e9", "#d55e00", "#e69f00", "#009e73", "#cc79a7", "#999"];

pub fn section(step: &StepFigures) -> String {
    let bytes = |own: u64| size(own as f64);
    let (mut keys, mut bar) = (String::new(), String::new());
    for (&(category, own), colour) in step.categories.iter().zip(COLOURS).filter(|own| own.0.1 > 0)
    {
        let name = format!("{} {}", category.name(), bytes(own));
        keys += &format!(r#"<span class="key"><i style="background:{colour}"></i>{name}</span> "#);
        bar += &format!(r#"<div style="flex:{own};background:{colour}" title="{name}"></div>"#);
    }
    let layers = step.layers.iter().map(|own| {
        let place = own.place.as_ref().map(|(file, line)| format!("{file}:{line}"));
        let [place, tensor] = [place, own.tensor.clone()].map(Option::unwrap_or_default);
        vec![bytes(own.bytes), own.name.into(), place, tensor, own.op.into()]
    });
    let savings = step.savings.iter().map(|own| {
        vec![bytes(own.bytes), own.layer.unwrap_or_default().into(), own.advice.clone()]
    });
    format!(
        r#"<section class="step"><h2>A step's peak on {}: {}{}</h2><p>{keys}</p><div class="bar">{bar}</div>{}{}</section>"#,
        space_name(step.space),
        if step.is_lower_bound { "at least " } else { "" },
        bytes(step.bytes),
        table(&["at the peak", "layer", "line", "largest tensor", "its op"], layers.collect()),
        table(&["would save", "layer", "change"], savings.collect()),
    )
}

fn table(headings: &[&str], rows: Vec<Vec<String>>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let head = String::from_iter(headings.iter().map(|own| format!("<th>{own}</th>")));
    let row = |cells: &Vec<String>| {
        format!(
            "<tr>{}</tr>",
            String::from_iter(cells.iter().map(|own| format!("<td>{}</td>", text(own))))
        )
    };
    format!("<table><tr>{head}</tr>{}</table>", String::from_iter(rows.iter().map(row)))
}
