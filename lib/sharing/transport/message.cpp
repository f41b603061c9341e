#include "codec/wire.h"
#include "transport/frames.h"
#include "transport/outbox.h"

namespace metatrace::sharing {

/// The last byte is the version.
constexpr std::string_view kSignature = "metatrace\1";

static WireWriter headerFor(const Ticket& ticket) {
  WireWriter header{std::string(kSignature)};
  header.text(ticket.address);
  header.text(ticket.number);
  return header;
}

Outgoing::Outgoing(const Message& message, const Options& options) : parcel_(std::make_unique<Parcel>()) {
  parcel_->bytes = headerFor({}).bytes;
  encode(message, options, *parcel_);
}

Outgoing::~Outgoing() = default;

void Outgoing::send(int socket, const Options& options) && {
  checkPeer(socket);
  writeFrame(socket, parcel_->bytes, parcel_->unnamed, options);
  parcel_->isSent = true;
}

void send(int socket, const Message& message, const Options& options) {
  Outgoing(message, options).send(socket, options);
}

Message receive(int socket, const Options& options) {
  checkPeer(socket);
  const Frame frame = readFrame(socket, options);
  return unpack(frame.payload, options);
}

std::string pack(const Message& message, const Options& options) {
  Parcel parcel;
  encode(message, options, parcel);
  std::string bytes = headerFor(parcel.unnamed.empty() ? Ticket() : deposit(parcel.unnamed)).bytes + parcel.bytes;
  parcel.isSent = true;
  return bytes;
}

Message unpack(std::string_view bytes, const Options& options) {
  if (!bytes.starts_with(kSignature))
    throw InputError(bytes.starts_with(kSignature.substr(0, kSignature.size() - 1))
                         ? "the message is from another release of metatrace"
                         : "the message is not one of metatrace's");
  WireReader in{bytes.substr(kSignature.size())};
  const Storages arrived = withdraw({std::string(in.text()), std::string(in.text())}, options);
  return decode(in.rest, options);
}

}  // namespace metatrace::sharing
