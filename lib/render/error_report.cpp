#include "metatrace/graph/source_paths.h"
#include "metatrace/render/report_views.h"
#include "json/common_fields.h"

#include <llvm/ADT/StringRef.h>

namespace metatrace {
namespace {

struct SourceLine {
  std::string file;
  std::optional<int64_t> line;
};

void describeFields(FieldList<SourceLine>& fields) {
  fields.record("SourceLine", "A place in the user's program.");
  fields.add("file", "Named from its package on.", &SourceLine::file);
  fields.add("line", "Counted from 1, or null if the frontend gave none.", &SourceLine::line);
}

std::optional<SourceLine> sourceLineOf(const Failure& failure) {
  if (!failure.node || failure.node->source.empty()) return std::nullopt;
  const std::string source = withoutLocalFolders(failure.node->source);
  const auto [file, number] = llvm::StringRef(source).rsplit(':');
  int64_t line = 0;
  return number.getAsInteger(10, line) ? SourceLine{source, std::nullopt} : SourceLine{file.str(), line};
}

constexpr std::string_view kFailureKinds[] = {"shape", "guard", "sizes", "input", "unsupported", "system"};

}  // namespace

void describeFields(FieldList<Failure>& fields) {
  fields.record("Failure", "An error.");
  fields.add("error", "The whole message.", &Failure::message);
  fields.add("kind", "What is at fault.", [](auto& it) { return kFailureKinds[static_cast<size_t>(it.kind)]; })
      .oneOf(kFailureKinds);
  fields.add("reason", "What is wrong, without the place, the operands and the notes.", &Failure::reason);
  fields.add("node", "The node that fails, or that a failing guard comes from.", &Failure::node);
  fields.add("operands", "The first few tensors and numbers that the failing node takes.", &Failure::operands);
  fields.add("location", "The node's line in the user's program.", sourceLineOf);
}

void describeFields(FieldList<ErrorView>& fields) {
  fields.report("ErrorReport", "Why the command has no answer.");
  fields.include([](auto& it) { return it.failure; });
}

void reportErrorJson(const Failure& failure, const Sink& sink) { writeJson(ErrorView{failure}, sink); }

}  // namespace metatrace
