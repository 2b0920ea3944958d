//! The first NaN in the results of PyTorch's own operations. The agent's tests run its kernel with no GPU.

use std::io::Write;

use cudap_test_support::paths;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::findings::assert_has;
use crate::tensors::{assert_sound_under, on_gpu, pooled_under};

const FILE: &str = "operations.py";
const NAN: &str = "check --checks nan";

#[test]
fn a_pytorch_whose_operations_cannot_be_observed_is_said_to_be_so() {
    let run = pooled_under(NAN, "3.12", "libc10_cuda.so", "early sound");
    let caveat = "PyTorch's own kernels were not all checked for NaNs, since cudap cannot observe the operations of this release.";
    assert_eq!((&run.coverage["caveats"], run.findings.len()), (&json!([caveat]), 0));
    assert!(run.text.contains(caveat));
}

mod gpu {
    use super::*;

    #[test]
    #[ignore = "needs a GPU"]
    fn each_planted_nan_names_its_operation_its_element_and_its_line() {
        let cases =
            "masked_row logarithm in_place into in_list empty_mean gradient own_backward optimiser in_stream in_graph";
        let summaries = [
            "NaN made at @masked_row by aten::softmax: element [2, 0] of its result, a tensor float32[4, 8]",
            "NaN made at @logarithm by aten::log: element [290, 17] of its result, a tensor float32[300, 7000]",
            "NaN made at @in_place by aten::sqrt_: element [2, 2] of its result, a tensor bfloat16[5, 5]",
            "NaN made at @into by aten::div: element [5] of its result, a tensor float64[9]",
            "NaN made at @in_list by aten::_foreach_sqrt_: element [2] of its self[40], a tensor float32[5]",
            "NaN made at @empty_mean by aten::mean: its result, a tensor float32[]",
            "NaN made in the backward pass of @gradient by SqrtBackward0: element [1, 2] of its gradient, a tensor float32[3, 5]",
            "NaN made at @own_backward by RatioBackward: element [3] of its gradient, a tensor float16[4]",
            "NaN made at @optimiser by aten::_fused_adam_: element [1] of its self[27], a tensor float32[4]",
            "NaN made at @in_stream by aten::acos: element [1] of its result, a tensor float32[4]",
            "NaN made at @in_graph by aten::rsqrt: element [2] of its result, a tensor float32[4]",
        ];
        let run = on_gpu(NAN, FILE, cases);
        run.assert_found(FILE, &summaries);
        let tensor = json!({"name": "gradient", "dtype": "float32", "shape": [3, 5], "index": [1, 2]});
        let line = paths::line(FILE, "gradient");
        assert_has(
            &run.findings[6],
            &json!({"kind": "nan", "line": line, "operation": "SqrtBackward0", "tensor": tensor}),
        );
    }
}

mod long {
    use super::*;

    #[test]
    #[ignore = "needs a GPU"]
    fn sound_programs_have_no_nan_and_keep_their_results() {
        let cases = "passed_on masked_gradients transformer convolutions graphed_steps";
        let run = assert_sound_under("check --checks default,inf", FILE, cases);
        assert_eq!(run.coverage["caveats"], json!([]));
        let run = assert_sound_under(NAN, FILE, "scaled transformed");
        assert!(run.text.contains("A GradScaler lets gradients overflow"));
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn public_models_have_no_nan() {
        assert_sound_under(NAN, "public_models.py", "sound llama resnet gpt2");
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn an_infinity_stands_for_the_nans_that_come_of_it() {
        let summary =
            "Infinity made at @overflow by aten::matmul: element [1, 0] of its result, a tensor float16[4, 8]";
        on_gpu("check --checks inf", FILE, "overflow").assert_found(FILE, &[summary]);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_suppressed_nan_hides_no_other() {
        let mut rules = NamedTempFile::new().unwrap();
        writeln!(rules, "nan:aten::log\nnan:gradient\nnan:in_statistics").unwrap();
        let verb = format!("check --checks all --suppressions {}", rules.path().display());
        let run = on_gpu(&verb, FILE, "logarithm gradient in_statistics overflow");
        run.assert_found(FILE, &["NaN made at @difference by aten::sub: element [1, 0] of *"]);
        assert!(run.text.contains("Suppressed: 3 findings."));
    }
}
