//! The result of `gpumem check` as JUnit's XML, which most CI servers show.

use std::io;

use gpumem_report::{Case, Judgement, inert};
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

/// `details` is the report, which goes with the suite and with each case that did not pass.
pub fn junit(program: &str, cases: &[Case], details: &str) -> io::Result<Vec<u8>> {
    let count = |is_kind: fn(&Judgement) -> bool| {
        cases.iter().filter(|case| is_kind(&case.judgement)).count().to_string()
    };
    let failures = count(|own| matches!(own, Judgement::Fails(_)));
    let errors = count(|own| matches!(own, Judgement::Unknown(_)));
    let (tests, suite) = (cases.len().to_string(), format!("gpumem.{}", line(program)));
    let counts = [("tests", &*tests), ("failures", &*failures), ("errors", &*errors)];

    let mut writer = Writer::new_with_indent(Vec::new(), ' ', 2);
    writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let suites = writer.create_element("testsuites").with_attribute(("name", "gpumem"));
    suites.with_attributes(counts).write_inner_content(|writer| {
        let element = writer.create_element("testsuite").with_attribute(("name", &*suite));
        element.with_attributes(counts).write_inner_content(|writer| {
            cases.iter().try_for_each(|case| write_case(writer, &suite, case, details))?;
            let output = writer.create_element("system-out");
            output.write_text_content(BytesText::new(&lines(details))).map(drop)
        })?;
        Ok(())
    })?;
    Ok([writer.into_inner(), b"\n".into()].concat())
}

fn write_case(
    writer: &mut Writer<Vec<u8>>,
    suite: &str,
    case: &Case,
    details: &str,
) -> io::Result<()> {
    let names = [("name", &*case.name), ("classname", suite)];
    let element = writer.create_element("testcase").with_attributes(names);
    let (tag, reason) = match &case.judgement {
        Judgement::Passes => return element.write_empty().map(drop),
        Judgement::Fails(reasons) => ("failure", reasons.join("\n")),
        Judgement::Unknown(reason) => ("error", format!("cannot tell: {reason}")),
    };
    let message = line(reason.lines().next().unwrap_or_default());
    let text = lines(&format!("{reason}\n\n{details}"));
    element.write_inner_content(|writer| {
        let element = writer.create_element(tag).with_attribute(("message", &*message));
        element.write_text_content(BytesText::new(&text)).map(drop)
    })?;
    Ok(())
}

/// XML has no way to write control characters, or these two.
fn line(text: &str) -> String {
    inert(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn lines(text: &str) -> String {
    text.lines().map(|own| line(own) + "\n").collect()
}
