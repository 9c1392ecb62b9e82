"""What ONNX Runtime and onnx.reference say that a node, or a graph, computes."""

import warnings
from contextlib import suppress

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as onnxruntime_errors

# ONNX Runtime refuses a newer model outright. The next opset changes nothing that is generated.
_ONNXRUNTIME_OPSET = 28


class NoAnswer(Exception):
    """A reference cannot run a node."""


def reads(node):
    """Return the names that a node reads, with those that its subgraphs capture."""
    names = [name for name in node.input if name]
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        local = {value.name for value in (*body.input, *body.initializer)}
        local.update(name for inner in body.node for name in inner.output)
        names += [name for inner in body.node for name in reads(inner) if name not in local]
    return list(dict.fromkeys(names))


def describe(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def make_model(nodes, inputs, outputs, constants, opset):
    initializers = [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "graph", inputs, outputs, initializers)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
    model.ir_version = max(model.ir_version, 4)  # Before 4, initializers had to be inputs too.
    return model


def _model_of(node, opset, operands):
    inputs = [describe(name, array.dtype, [None] * array.ndim) for name, array in operands.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    return make_model([node], inputs, outputs, {}, opset)


def run_onnx_reference(node, opset, feeds):
    """Return the node's outputs for each feed."""
    try:
        with warnings.catch_warnings(action="ignore"):
            evaluator = ReferenceEvaluator(_model_of(node, opset, feeds[0]))
            return [[np.asarray(array) for array in evaluator.run(None, feed)] for feed in feeds]
    except Exception as error:  # It has no base class for its errors.
        raise NoAnswer(error) from error


def run_onnxruntime(node, opset, feeds):
    """Return the node's outputs for each feed.

    Where it has no kernel for a dtype, float32 stands in for float64, else onnx.reference answers.
    """
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    model = _model_of(node, min(opset, _ONNXRUNTIME_OPSET), feeds[0])
    if node.op_type == "Resize" and len(node.input) == 4:  # Its checker needs the sizes.
        sizes = node.input[3]
        model.graph.initializer.append(onnx.numpy_helper.from_array(feeds[0][sizes], sizes))
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        return [session.run(None, feed) for feed in feeds]
    except onnxruntime_errors.NotImplemented:
        if all(array.dtype != np.float64 for array in feeds[0].values()):
            return run_onnx_reference(node, opset, feeds)
    except Exception as error:  # Nor has it.
        raise NoAnswer(error) from error
    singles = [{n: _recast(a, np.float64, np.float32) for n, a in feed.items()} for feed in feeds]
    answers = run_onnxruntime(node, opset, singles)
    return [[_recast(array, np.float32, np.float64) for array in answer] for answer in answers]


def _recast(array, old, new):
    return array.astype(new) if array.dtype == old else array


def evaluations(model, feed):
    """Yield every value of the graph by name, once for each way of reading it.

    Each reference has faults, and one graph can meet a fault of both. So each node may follow
    either one. All ONNX Runtime comes first: the slow onnx.reference runs only if that won't do.
    """
    opset = model.opset_import[0].version

    def continuations(nodes, values):
        if not nodes:
            yield values
            return
        node, *rest = nodes
        operands = {name: values[name] for name in reads(node)}
        followed = None
        for run in (run_onnxruntime, run_onnx_reference):
            with suppress(NoAnswer):
                (results,) = run(node, opset, [operands])
                if len(results) != len(node.output):
                    continue
                if followed is None or any(map(mismatch, results, followed)):
                    followed = results
                    named = dict(zip(node.output, results, strict=True))
                    yield from continuations(rest, values | named)

    constants = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
    return continuations(list(model.graph.node), constants | feed)


def tolerance(dtype):
    return 2e-2 if dtype == np.float16 else 2e-4


def magnitude(array):
    """Return what each element's error is measured against: its size plus the typical size."""
    array = array.astype(np.float64)
    return np.abs(array) + np.sqrt(np.sum(array**2) / max(array.size, 1))


def mismatch(actual, expected, share=1.0):
    """Say how two arrays differ by more than `share` of the tolerance, or return None."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    if expected.dtype.kind == "f":
        with np.errstate(all="ignore"):
            allowed = share * tolerance(expected.dtype) * magnitude(expected)
            wrong = ~(np.abs(actual.astype(np.float64) - expected) <= allowed)
    else:
        wrong = actual != expected
    if not wrong.any():
        return None
    index = tuple(np.argwhere(wrong)[0].tolist())
    first = f"{list(index)} is {actual[index]:.7g}, not {expected[index]:.7g}"
    return f"{wrong.sum()} of {wrong.size} differ: {first}"
