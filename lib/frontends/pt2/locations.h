#pragma once

// A node's module path and source line, from its `nn_module_stack` and `stack_trace`.

#include <string>
#include <string_view>

namespace metatrace::pt2 {

/// The path of the innermost module in `key,path,class;key,path,class`.
std::string_view innermostModule(std::string_view moduleStack);

/// `file:line` of the innermost frame of a Python traceback that is the model's code rather than PyTorch's own.
/// Where all are PyTorch's, the innermost that is not export's own. Empty if there is none.
std::string innermostSource(std::string_view stackTrace);

}  // namespace metatrace::pt2
