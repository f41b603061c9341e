#pragma once

// Source files as they are named in what people pass on: saved graphs, dumps and reports.

#include <string>
#include <string_view>

namespace metatrace {

/// A node's source, a guard's reason or a warning, without the folders that belong to one machine. A file of a package
/// is named from the package on, as in `torch/nn/modules/linear.py:134`, and any other by its own name, as in
/// `train.py:12`. Outside `site-packages` and Python's own library, a package is found by its `__init__.py` on this
/// machine. Other paths in a home folder start with `~`. Applying it twice changes nothing more.
std::string withoutLocalFolders(std::string_view text);

}  // namespace metatrace
