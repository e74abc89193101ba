//! The skeleton of a self-contained HTML page. maud escapes all interpolated text.

use maud::{DOCTYPE, Markup, PreEscaped, html};

pub fn render_document(title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body { h1 { (title) } (body) }
        }
    }
}

/// Each of `entries` is a CSS class and its label.
pub fn render_legend(entries: &[(&str, &str)]) -> Markup {
    html! { p.legend { @for (class, label) in entries { span { i class=(class) {} (label) } } } }
}
