#pragma once

// Table-driven tests of rules, one line a case:
//
//   {"mm.default(float32[b, 4], float32[n, 3])", "float32[b, 3] if n == 4"}
//
// An argument is a tensor, a formula, a list, None, a quoted string, a dtype, a device or a memory format, optionally
// after `name=`. A tensor is `dtype[sizes]`, then optionally `:[strides]`, `+offset` and `@device`. Any other name is a
// symbol of at least 1 with no example, or of at least 0 if it starts with `z`.
//
// The answer lists the results, each with its strides unless they are contiguous, its offset unless that is 0, and
// `view` if it shares an operand's storage. Guards follow after `if`, and layout guards after `layout if`.
// A refused call answers `error: ` or `unsupported: ` and the message. The steps of a composite operator must give the
// sizes and dtypes that its rule does.

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace metatrace::test {

/// What an answer says of a call.
enum class Aspect : uint8_t {
  Results,
  /// The operator's own count.
  Flops,
  /// `reads 8, writes 4`, for the counts that the operator states.
  Traffic,
};

std::string describeCall(std::string_view call, Aspect aspect = Aspect::Results);

struct CallCase {
  std::string_view call;
  /// A refusal need only start like this.
  std::string_view expected;
};

void checkCalls(std::initializer_list<CallCase> cases, Aspect aspect = Aspect::Results);

}  // namespace metatrace::test
