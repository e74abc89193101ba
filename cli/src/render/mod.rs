//! Reports as text, JSON, HTML and the formats of other tools.

mod charts;
pub mod diagnostics;
pub mod diff;
pub mod folded;
pub mod page;
pub mod pprof;
pub mod profile;
pub mod profile_html;
pub mod profile_text;
pub mod recording;
pub mod run;
pub mod top;
