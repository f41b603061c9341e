#pragma once

// How to read what `torch.export` records, whether from a `.pt2` file or from a live program.

#include "metatrace/graph/builder.h"

#include <llvm/ADT/StringMap.h>

namespace metatrace {

/// `file:line` of the innermost frame of a Python traceback that is the model's code rather than PyTorch's own.
/// Where all are PyTorch's, the innermost that is not export's own. Empty if there is none.
/// `torchFolder` is where PyTorch is, if that is known. It ends in a separator.
std::string innermostSource(std::string_view stackTrace, std::string_view torchFolder = {});

/// False for what stands in a module stack but is no module of the model: the mark of nodes that export adds by itself,
/// and Dynamo's path to a library's global module. A node belongs to the innermost entry that is one.
inline bool isModelsModule(std::string_view path) {
  return path != "_empty_nn_module_stack_from_metadata_hook" && !path.starts_with("G['__import_");
}

/// Finds the flattened input that a guard names through the caller's arguments.
class GuardedInputs {
public:
  /// Each step is a parameter, a key, an index or an attribute.
  void add(const std::vector<std::string>& steps, size_t position);
  /// For `L['x'][0].size()[1]`, the position of `x[0]` and `.size()[1]`.
  std::optional<std::pair<size_t, std::string_view>> find(std::string_view name) const;

private:
  llvm::StringMap<size_t> positions_;
};

/// The real lower bound of a size. PyTorch writes 2 because it reasons as if no size were 0 or 1, but does not enforce
/// that when the program runs.
inline int64_t enforcedMinimum(int64_t recorded) { return recorded == 2 ? 1 : recorded; }

/// The positions of the inputs that are a `torch.tensor(0)` in the program's text, from which a loop may count. Other
/// constants are the model's data, which may change.
std::vector<size_t> loopLiterals(const Graph& graph);

/// An export does not say which default dtype it was made under, but a call whose result depends on that shows it in
/// its record. This gives it to each such call of the top block, before the builder finishes. A region takes the first
/// that its calls show.
void findDefaultDTypes(GraphBuilder& builder);

}  // namespace metatrace
