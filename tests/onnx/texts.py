"""Models from ONNX's own text syntax."""

import onnx


def model_of(text, opset=21, ir_version=10):
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}, "local" : 1, "com.microsoft" : 1]>'
    return onnx.parser.parse_model(header + text)


def saved(folder, model, **options):
    onnx.save(model_of(model) if isinstance(model, str) else model, folder / "model.onnx", **options)
    return folder / "model.onnx"


def sizes_of(dump, name):
    return dump["values"][name]["tensor"]["sizes"]


def declared(info):
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]
