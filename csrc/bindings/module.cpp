#include "bindings/reader.h"
#include "bindings/weights.h"
#include "isa/dispatch.h"

namespace livepath {

PYBIND11_MODULE(_native, module) {
  module.attr("PANEL") = kPanel;
  module.attr("STRIP") = kStrip;
  module.attr("BLOCK_GROUP") = kBlockGroup;
  module.attr("MAX_HEAD_DIM") = kMaxHeadDim;
  module.attr("MAX_LATENT_DIM") = kMaxLatentDim;
  module.def("instruction_sets", &instruction_sets);

  py::enum_<Epilogue>(module, "Epilogue")
      .value("STORE", Epilogue::kStore)
      .value("ADD", Epilogue::kAdd)
      .value("SILU_GATE", Epilogue::kSiluGate)
      .value("SILU_OVER", Epilogue::kSiluOver)
      .value("GELU_GATE", Epilogue::kGeluGate)
      .value("GELU_OVER", Epilogue::kGeluOver)
      .value("CLAMPED_GATE", Epilogue::kClampedGate)
      .value("CLAMPED_OVER", Epilogue::kClampedOver);
  py::enum_<Activation>(module, "Activation")
      .value("SIGMOID", Activation::kSigmoid)
      .value("SILU", Activation::kSilu)
      .value("GELU", Activation::kGelu)
      .value("GELU_TANH", Activation::kGeluTanh);
  py::enum_<KvFormat>(module, "KvFormat")
      .value("BF16", KvFormat::kBf16)
      .value("INT16", KvFormat::kInt16)
      .value("Q8", KvFormat::kQ8)
      .value("LATENT", KvFormat::kLatent);
  py::class_<DeltaShape>(module, "DeltaShape").def(py::init(&delta_shape)).def("slot_floats", [](const DeltaShape& shape) {
    return shape.slot_floats();
  });

  py::enum_<Format> formats(module, "Format");
  formats.value("BF16", Format::BF16).value("F16", Format::F16).value("I16", Format::I16);
  for (int index = 0; index < kQuantizedFormats; ++index) formats.value(kCodings[index].name, static_cast<Format>(index));
  module.def("strip_bytes", [](Format format, int inputs) {
    require_format(format, inputs);
    return strip_bytes(format, inputs);
  });
  module.def("kv_block_bytes", &kv_block_bytes);

  py::class_<Launch>(module, "Launch");
  py::class_<LaunchList>(module, "LaunchList").def(py::init([](std::vector<Launch> launches) {
    return LaunchList{std::move(launches)};
  }));
  py::class_<Executor>(module, "Executor")
      .def(py::init<int, const std::string&>())
      .def("run", &Executor::run, py::call_guard<py::gil_scoped_release>());
  py::class_<Reader>(module, "Reader")
      .def(py::init<int, Array>())
      .def("start", &Reader::start)
      .def("is_done", &Reader::is_done)
      .def("wait", &Reader::wait, py::call_guard<py::gil_scoped_release>())
      .def("cancel", &Reader::cancel);

  module.def("quantize", &quantize);
  module.def("set_codebook", &set_codebook);
  module.def("pack_weight", &pack_weight);
  module.def("embed", &embed);
  module.def("linear", &linear);
  module.def("head_linear", &head_linear);
  module.def("low_rank", &low_rank);
  module.def("route", &route);
  module.def("expert_linear", &expert_linear);
  module.def("add_weighted", &add_weighted);
  module.def("rms_norm", &rms_norm);
  module.def("layer_norm", &layer_norm);
  module.def("gelu", &gelu);
  module.def("clamp", &clamp);
  module.def("rotary_angles", &rotary_angles);
  module.def("rotate", &rotate);
  module.def("gate", &gate);
  module.def("soft_cap", &soft_cap);
  module.def("scale", &scale);
  module.def("scale_by_position", &scale_by_position);
  module.def("clear", &clear);
  module.def("add", &add);
  module.def("copy", &copy);
  module.def("store_kv", &store_kv);
  module.def("attend", &attend);
  module.def("delta_net", &delta_net);
  module.def("short_convolution", &short_convolution);
  module.def("sample", &sample);
}

}  // namespace livepath
