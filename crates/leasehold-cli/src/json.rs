//! The JSON that programs read. Its fields are those of the library's `serde` feature.

use serde_json::Value;

use crate::text::is_control;

/// JSON with no line end. The format allows some control characters that a terminal would obey.
pub fn line(value: &Value) -> String {
    let mut line = String::new();
    for character in value.to_string().chars() {
        if is_control(character) {
            line += &format!("\\u{:04x}", u32::from(character));
        } else {
            line.push(character);
        }
    }
    line
}
