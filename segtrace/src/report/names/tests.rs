use proptest::prelude::*;

use super::cpp::shorten;
use super::*;

/// Noise goes; operators, lambdas and other languages' names survive.
#[test]
fn shortens_real_names() {
    for (whole, short) in [
        ("tape::Step::~Step()", "tape::Step::~Step"),
        ("_PyEval_EvalFrameDefault", "_PyEval_EvalFrameDefault"),
        ("std::_Sp_counted_base<(P)2>::_M_release()", "std::_Sp_counted_base<…>::_M_release"),
        ("at::(anonymous namespace)::add(at::Tensor const&) [clone .cold]", "at::add"),
        ("(anonymous namespace)::run(int) const &", "run"),
        ("std::vector<int, A<int> > const& ns::make<int>(int&&)", "ns::make<…>"),
        ("decltype (f(a)<1) ns::call<F>(F)", "ns::call<…>"),
        (
            "std::__cxx11::basic_string<char>::append[abi:cxx11](char)",
            "std::basic_string<…>::append",
        ),
        ("std::map<K, V>::operator[](K const&)", "std::map<…>::operator[]"),
        ("std::ostream& std::operator<< <T>(std::ostream&)", "std::operator<< <…>"),
        ("bool operator< <T>(T, T)", "operator< <…>"),
        ("Ptr<T>::operator->() const", "Ptr<…>::operator->"),
        ("operator delete[](void*)", "operator delete[]"),
        ("operator new(unsigned long)", "operator new"),
        ("Flag::operator unsigned int() const", "Flag::operator unsigned int"),
        ("Fn::operator void (*)()() const", "Fn::operator void (*)()() const"),
        ("void run<&A::operator<, (1>2)>(int)", "run<…>"),
        ("cooperator<int>::operators(int)", "cooperator<…>::operators"),
        ("f(int) const::{lambda(A<int>)#2}::operator()(A<int>) const", "f::{lambda#2}::operator()"),
        ("A::operator()(int)::{lambda()#1}::_FUN()", "A::operator()::{lambda#1}::_FUN"),
        ("f()::'lambda'(int)::operator()(int) const", "f::'lambda'::operator()"),
        ("main::<lambda(int)>::operator()", "main::{lambda}::operator()"),
        ("non-virtual thunk to Node::apply(int)", "Node::apply"),
        ("<Vec<T> as Drop>::drop", "<Vec<T> as Drop>::drop"),
        ("core::ptr::drop_in_place<Box<dyn Fn() -> u8>>", "core::ptr::drop_in_place<…>"),
        ("tokenizers::encode::{{closure}}", "tokenizers::encode::{{closure}}"),
        ("main.(*Loader).Next", "main.(*Loader).Next"),
        ("cut::short<std::vector<in", "cut::short<std::vector<in"),
    ] {
        assert_eq!(shorten(whole), short, "{whole}");
    }
}

/// A library's file keeps its package, and the user's own has just its name.
#[test]
fn shortens_paths() {
    assert_eq!(short_source("/v/lib/python3.11/site-packages/torch/_ops.py"), "torch/_ops.py");
    assert_eq!(short_source("/usr/lib/python3.11/json/decoder.py"), "json/decoder.py");
    assert_eq!(short_source("/home/me/job.py"), "job.py");
    assert_eq!(short_module("/x/_C.cpython-313t-x86_64-linux-gnu.so"), "_C.so");
}

fn types() -> impl Strategy<Value = String> {
    "[A-Z][a-z]{0,4}( const&|\\*)?".prop_recursive(4, 24, 3, |inner| {
        let list = prop::collection::vec(inner, 1..3).prop_map(|types| types.join(", "));
        prop_oneof![
            list.clone().prop_map(|list| format!("std::T<{list} >")),
            list.clone().prop_map(|list| format!("F<void ({list})>")),
            list.prop_map(|list| format!("f()::{{lambda({list})#1}}")),
        ]
    })
}

proptest! {
    /// However types nest, the scopes and the function are what is left.
    #[test]
    fn keeps_scopes_and_function(
        [result, parameter, argument] in [types(), types(), types()],
        function in "[a-n]{1,8}|operator(\\(\\)|\\[\\]|<|>|<<|>>=|->|<=>| new)",
    ) {
        let whole = format!("{result} ns::Class<{parameter}>::{function}({argument}) const");
        prop_assert_eq!(shorten(&whole), format!("ns::Class<…>::{function}"));
    }

    /// No string makes the shortener panic or leaves a frame without a name.
    #[test]
    fn any_name_stays_a_name(name in "(operator|\\{lambda\\(|[<>(){}\\[\\]:*&é -]|const|a){0,20}a") {
        prop_assert!(!shorten(&name).trim().is_empty());
    }
}

/// Cython's names lose their scopes but the last. What only starts like one stays.
#[test]
fn shortens_cythons_names() {
    let short = |name| short_function(&crate::report::build::native(name, "/x.so"));
    assert_eq!(
        short("__pyx_f_7sklearn_10_quad_tree_9_QuadTree_insert_point"),
        "_QuadTree::insert_point"
    );
    assert_eq!(short("__pyx_pw_5numpy_6random_22shuffle"), "random::shuffle");
    assert_eq!(short("__pyx_memoryview_copy"), "__pyx_memoryview_copy");
}
