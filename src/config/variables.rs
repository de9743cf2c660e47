//! `${NAME}` in a value. It is filled in after parsing, so a variable can never change the file's structure.

/// Looks a variable up.
pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(super) fn expand(mut text: &str, environment: Environment<'_>) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            text = after;
            continue;
        }
        let (name, rest) = after
            .split_once('}')
            .filter(|(name, _)| is_variable_name(name))
            .ok_or("write a variable as ${NAME}, in letters, digits and `_`; for a plain `${`, write `$${`")?;
        let value = environment(name)
            .ok_or_else(|| format!("the environment variable {name} is not set: set it, or write the value here"))?;
        expanded.push_str(&value);
        text = rest;
    }
    Ok(expanded + text)
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
