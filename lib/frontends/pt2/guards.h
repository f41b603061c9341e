#pragma once

// `guards_code`: Python conditions on the inputs as the model's caller passes them, such as `L['kv'][0].size()[2] >=
// 16`.

#include "metatrace/graph/builder.h"
#include "pt2/json.h"

namespace metatrace::pt2 {

struct CallSignature {
  /// The root entry of `module_call_graph`, whose `in_spec` says how the caller's arguments are flattened.
  std::optional<Json> signature;
  /// `treespec_namedtuple_fields`.
  std::optional<Json> namedTuples;
  /// The flattened arguments: references to values, or literals.
  std::vector<Arg> userInputs;
};

/// Adds a check of each guard before the first call, or a warning for one that cannot be read.
void addGuards(Json guardsCode, const CallSignature& call, GraphBuilder& builder);

}  // namespace metatrace::pt2
