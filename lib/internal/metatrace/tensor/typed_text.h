#pragma once

// Text as people type it and as their tools save it. Each parser throws InputError, and where the text has two
// readings, the message says how to write each. Dtypes have `parseTypedDType`.

#include "metatrace/tensor/device.h"

#include <variant>
#include <vector>

namespace metatrace {

/// The text in UTF-8, without its byte order mark. If that marks UTF-16, the result lies in `buffer`. Bytes that are
/// not what their mark says come back as they are.
std::string_view decodeText(std::string_view bytes, std::string& buffer);

/// Without the white space, no-break spaces and byte order marks at its ends.
std::string_view trimTyped(std::string_view text);

/// `512`, `512.0`, `1_024` or `5.12e+02`. Empty for what is no whole number of 64 bits. Throws for `1,024`, `1.024`
/// and `4k`.
std::optional<int64_t> parseTypedInteger(std::string_view text);

/// The items of `1,2`, `[1, 2]`, `(1,)` or `torch.Size([1, 2])`. Throws for `1,024`, which the leading zero tells from
/// a list such as `1,128`.
std::vector<std::string_view> splitTypedList(std::string_view text);

/// Such a list, or `2x8`. Each size is a number, a name, or nothing where the text has `_`.
std::vector<std::variant<std::monostate, int64_t, std::string>> parseTypedSizes(std::string_view text);

/// In any letter case.
Device parseTypedDevice(std::string_view text);

}  // namespace metatrace
