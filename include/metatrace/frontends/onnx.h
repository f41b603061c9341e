#pragma once

#include "metatrace/formats/sink.h"
#include "metatrace/graph/propagate.h"

namespace metatrace {

class MappedFile;

/// An ONNX model, in a file or in memory. Its weights are never read.
class OnnxModel {
public:
  /// Both throw InputError if the model is missing or damaged, or uses an operator set that is not known yet.
  /// The message starts with the path.
  static OnnxModel load(const std::string& path, const RuleTable& rules = RuleTable::builtin());
  /// The bytes must outlive it. External data is taken to be absent.
  static OnnxModel read(std::string_view bytes, const RuleTable& rules = RuleTable::builtin());

  const std::shared_ptr<const Graph>& graph() const { return graph_; }

  /// Hands over the model, in parts, with the exact values of the top-level graph in its `value_info`. Everything else
  /// keeps its meaning. Returns what was inferred, and throws as `propagate` does.
  Inference annotate(const Sink& sink) const;
  /// Replaces the file in one step, and copies the external data to where that file finds it. Throws InputError for a
  /// path that holds some of that data.
  Inference annotate(const std::string& path) const;

private:
  OnnxModel() = default;

  std::string path_;
  std::shared_ptr<const MappedFile> file_;
  std::string_view bytes_;
  std::shared_ptr<const Graph> graph_;
};

}  // namespace metatrace
