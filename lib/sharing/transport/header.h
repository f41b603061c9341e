#pragma once

// What comes before an encoded message: a signature, and the ticket for descriptors that do not travel with it.

#include "codec/wire.h"
#include "transport/outbox.h"

namespace metatrace::sharing {

/// The last byte is the version.
constexpr std::string_view kSignature = "metatrace\1";

inline std::string headerFor(const Ticket& ticket) {
  WireWriter header{std::string(kSignature)};
  header.text(ticket.address);
  header.text(ticket.number);
  return header.bytes;
}

inline Ticket readHeader(WireReader& in) {
  if (!in.rest.starts_with(kSignature))
    throw InputError(in.rest.starts_with(kSignature.substr(0, kSignature.size() - 1))
                         ? "the message is from another release of metatrace"
                         : "the message is not one of metatrace's");
  in.take(kSignature.size());
  return {std::string(in.text()), std::string(in.text())};
}

}  // namespace metatrace::sharing
