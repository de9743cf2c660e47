use proptest::prelude::*;
use serde_json::json;

use super::*;

fn on_body(policy: Json, body: Json) -> bool {
    Policy::compile(&policy, Scope::Body).unwrap().matches_body(body.to_string().as_bytes())
}

fn on_headers(policy: Json, headers: &[(&str, Option<&[u8]>)]) -> bool {
    let values = || headers.iter().map(|(name, value)| (name.as_bytes(), Value::from_header(*value)));
    Policy::compile(&policy, Scope::Attributes).unwrap().matches_attributes(&values)
}

#[test]
fn each_operator_accepts_and_refuses() {
    let cases = [
        (json!("eu"), json!(["eu", ["us", "eu"]]), json!(["EU", "e", null, {"eu": 1}])),
        (json!(5), json!([5, 5.0]), json!(["5", 6])),
        (json!(9007199254740993_u64), json!([9007199254740993_u64]), json!([9007199254740992_u64])),
        (json!(true), json!([true]), json!([false, "true", 1])),
        (json!(null), json!([null]), json!(["", 0])),
        (json!({"prefix": "a."}), json!(["a.", "a.b"]), json!(["b.a.", 1])),
        (json!({"suffix": ".z"}), json!(["y.z"]), json!([".z.y"])),
        (json!({"equals-ignore-case": "Ému"}), json!(["éMU"]), json!(["émus"])),
        (json!({"wildcard": "ab*ba"}), json!(["abba", "ab-ba"]), json!(["aba", "abbax"])),
        (json!({"wildcard": "a\\*"}), json!(["a*"]), json!(["ab"])),
        (json!({"anything-but": "a"}), json!(["b", 1, ["a", "b"]]), json!(["a", ["a"]])),
        (json!({"anything-but": [1, 2]}), json!([3]), json!([1, 2.0])),
        (json!({"anything-but": {"prefix": "a"}}), json!(["ba"]), json!(["ab"])),
        (json!({"anything-but": {"wildcard": ["a*", "*z"]}}), json!(["za"]), json!(["ab", "yz"])),
        (json!({"numeric": ["=", 1.5]}), json!([1.5]), json!([1, "1.5"])),
        (json!({"numeric": [">", 10, "<=", 100]}), json!([10.5, 100]), json!([10, 101])),
        (json!({"cidr": "10.0.0.0/24"}), json!(["10.0.0.255"]), json!(["10.0.1.0", "::1", "x"])),
        (json!({"cidr": "2001:db8::/32"}), json!(["2001:db8::1"]), json!(["2001:db9::1"])),
        (json!({"exists": true}), json!(["", null]), json!([[], {"leaf": 1}])),
    ];
    for (condition, passing, failing) in cases {
        let verdict = |value: &Json| on_body(json!({"k": [condition]}), json!({"k": value}));
        assert!(passing.as_array().unwrap().iter().all(verdict), "{condition} on {passing}");
        assert!(!failing.as_array().unwrap().iter().any(verdict), "{condition} on {failing}");
        assert!(!on_body(json!({"k": [condition]}), json!({"other": 1})), "{condition} on a missing key");
    }
}

#[test]
fn a_body_policy_nests_and_looks_into_arrays() {
    let policy = json!({"paid": [true], "lines": {"sku": ["a"], "gift": [{"exists": false}]}});
    assert!(on_body(policy.clone(), json!({"paid": true, "lines": [{"sku": "b"}, {"sku": "a"}]})));
    assert!(!on_body(policy.clone(), json!({"paid": true, "lines": [{"sku": "b"}, {"sku": "a", "gift": 1}]})));
    assert!(!on_body(policy, json!({"paid": true, "sku": "a"})));

    let absent = json!({"a": {"b": [{"exists": false}]}});
    assert!(on_body(absent.clone(), json!({})));
    assert!(!on_body(absent, json!([{}])), "a body must be an object");
}

#[test]
fn or_needs_one_branch_beside_the_other_keys() {
    let policy = json!({"source": ["shop"], "$or": [{"a": [1]}, {"b": [2], "c": [3]}]});
    assert!(on_body(policy.clone(), json!({"source": "shop", "b": 2, "c": 3})));
    assert!(!on_body(policy.clone(), json!({"source": "shop", "b": 2})));
    assert!(!on_body(policy.clone(), json!({"a": 1})));
    assert!(on_headers(policy, &[("source", Some(b"shop")), ("a", Some(b"1"))]));
}

#[test]
fn a_header_is_also_the_number_or_boolean_that_it_spells() {
    let large = || json!({"n": [{"numeric": [">", 100]}]});
    assert!(on_headers(large(), &[("n", Some(b"1e3"))]));
    assert!(!on_headers(large(), &[("n", Some(b"inf"))]));
    assert!(on_headers(json!({"n": ["007"], "ok": [true]}), &[("n", Some(b"007")), ("ok", Some(b"true"))]));
    assert!(on_headers(json!({"n": [{"exists": true}]}), &[("n", Some(b"\xff"))]));
    assert!(on_headers(json!({"n": [{"exists": false}]}), &[]));
}

#[test]
fn a_bad_policy_is_refused_with_the_path_to_its_fault() {
    let cases = [
        (json!({"k": "eu"}), "k", "write [\"eu\"]"),
        (json!({"k": {"prefix": "e"}}), "k", "go in a list"),
        (json!({"k": []}), "k", "empty list"),
        (json!({"a": {"k": ["v"]}}), "a", "can nest"),
        (json!({"k": ["v", {"sounds-like": "x"}]}), "k/1", "unknown operator"),
        (json!({"k": [{"numeric": [">", "1"]}]}), "k/0", "`numeric` takes"),
        (json!({"k": [{"numeric": [">", 5, "<", 1]}]}), "k/0", "`numeric` takes"),
        (json!({"k": [{"cidr": "10.0.0.0/33"}]}), "k/0", "`cidr` takes"),
        (json!({"k": [{"anything-but": {"exists": true}}]}), "k/0", "`anything-but` takes"),
        (json!({"$or": [{"a": [1]}]}), "$or", "two or more"),
        (json!({"$or": [{"a": [1]}, {"b": [[]]}]}), "$or/1/b/0", "expected a value"),
    ];
    for (policy, path, hint) in cases {
        let error = Policy::compile(&policy, Scope::Attributes).unwrap_err();
        assert_eq!(error.path.join("/"), path, "{policy}");
        assert!(error.problem.contains(hint), "{policy}: {error}");
    }
}

fn fits_by_backtracking(pattern: &[u8], text: &[u8]) -> bool {
    match pattern {
        [] => text.is_empty(),
        [b'*', rest @ ..] => (0..=text.len()).any(|skipped| fits_by_backtracking(rest, &text[skipped..])),
        [first, rest @ ..] => text.first() == Some(first) && fits_by_backtracking(rest, &text[1..]),
    }
}

proptest! {
    #![proptest_config(crate::seeded(512))]

    #[test]
    fn wildcards_agree_with_backtracking(pattern in "[ab*]{0,7}", text in "[ab]{0,8}") {
        let verdict = on_body(json!({"k": [{"wildcard": pattern}]}), json!({"k": text}));
        prop_assert_eq!(verdict, fits_by_backtracking(pattern.as_bytes(), text.as_bytes()));
    }
}
