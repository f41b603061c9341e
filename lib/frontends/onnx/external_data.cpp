#include "onnx/external_data.h"

#include <algorithm>

namespace metatrace::onnx {
namespace {

namespace fs = std::filesystem;
using Message = Splice::Message;

/// From `onnx.proto`.
constexpr struct {
  Message holder;
  uint8_t number;
  Message held;
} kWaysToLocations[] = {
    {Message::Model, kGraphOfModel, Message::Graph},
    {Message::Model, 20, Message::Training},
    {Message::Model, 25, Message::Function},
    {Message::Training, 1, Message::Graph},
    {Message::Training, 2, Message::Graph},
    {Message::Function, 7, Message::Node},
    {Message::Function, 11, Message::Attribute},
    {Message::Graph, 1, Message::Node},
    {Message::Graph, 5, Message::Tensor},
    {Message::Graph, 15, Message::SparseTensor},
    {Message::Node, 5, Message::Attribute},
    {Message::Attribute, 5, Message::Tensor},
    {Message::Attribute, 6, Message::Graph},
    {Message::Attribute, 10, Message::Tensor},
    {Message::Attribute, 11, Message::Graph},
    {Message::Attribute, 22, Message::SparseTensor},
    {Message::Attribute, 23, Message::SparseTensor},
    {Message::SparseTensor, 1, Message::Tensor},
    {Message::SparseTensor, 2, Message::Tensor},
    {Message::Tensor, 13, Message::Entry},
};

std::optional<Message> messageHeld(Message holder, uint64_t number) {
  for (const auto& way : kWaysToLocations)
    if (way.holder == holder && way.number == number) return way.held;
  return std::nullopt;
}

bool isExternalTensor(Bytes tensor) {
  bool isExternal = false;
  for (Fields field(tensor); field.next();)
    if (field.number() == 14) isExternal = field.integer() == 1;
  return isExternal;
}

void collectLocations(Message kind, Bytes bytes, int depth, PageBudget& pages, Locations& found) {
  // Protobuf itself stops at 100.
  constexpr int kDeepest = 1000;
  if (depth > kDeepest) throw InputError("the ONNX model's subgraphs are nested too deeply");
  if (kind == Message::Tensor && !isExternalTensor(bytes)) return;
  if (kind == Message::Entry && bytesIn(bytes, 1) == "location") found.emplace(bytesIn(bytes, 2), bytesIn(bytes, 2));
  for (Fields field(bytes); field.next();) {
    if (const std::optional<Message> held = messageHeld(kind, field.number()))
      collectLocations(*held, field.bytes(), depth + 1, pages, found);
    if (kind == Message::Graph) pages.pass(field.whole());
  }
}

bool isInside(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// A hub's cache links each file of a model to a blob, in `CACHE/MODEL/blobs` or, if models share them, in
/// `CACHE/blobs/XX`. Returns the folder inside which the other blobs of such a model are.
fs::path folderOfBlobs(const fs::path& model) {
  const fs::path own = fs::canonical(model).parent_path();
  const fs::path cache = own.parent_path().parent_path();
  return fs::exists(cache / "blobs/.huggingface-shared-blobs") ? cache : own;
}

}  // namespace

fs::path findExternalFile(const std::string& modelPath, const std::string& location) {
  if (modelPath.empty()) throw InputError("the model is in no folder");
  try {
    const fs::path folder = fs::canonical(fs::absolute(modelPath).parent_path());
    const fs::path named = (folder / location).lexically_normal();
    if (location.find('\0') != std::string::npos || !isInside(named, folder))
      throw InputError("it is outside the model's folder");
    fs::path file = fs::canonical(named);
    if (!isInside(file, folder) && !isInside(file, folderOfBlobs(modelPath)))
      throw InputError("it is outside the model's folder");
    if (!fs::is_regular_file(file)) throw InputError("it is no regular file");
    return file;
  } catch (const fs::filesystem_error& error) {
    throw InputError(error.code().message());
  }
}

Locations findLocations(Bytes model, PageBudget& pages) {
  Locations found;
  collectLocations(Message::Model, model, 0, pages, found);
  return found;
}

void Splice::keep(Message holder, const Fields& field) {
  const std::optional<Message> held = locations_ ? messageHeld(holder, field.number()) : std::nullopt;
  if (!held || (*held == Message::Tensor && !isExternalTensor(field.bytes())) ||
      (*held == Message::Entry && bytesIn(field.bytes(), 1) != "location")) {
    append(field.whole());
  } else if (*held == Message::Entry) {
    const std::string& location = locations_->at(std::string(bytesIn(field.bytes(), 2)));
    add(bytesField(field.number(), bytesField(1, "location") + bytesField(2, location)));
  } else {
    nest(field.number(), [&] {
      for (Fields inner(field.bytes()); inner.next();) keep(*held, inner);
    });
  }
  if (holder == Message::Graph) pages_.pass(field.whole());
}

void Splice::append(Bytes bytes) {
  size_ += bytes.size();
  if (!parts_.empty() && parts_.back().end() == bytes.begin())
    parts_.back() = {parts_.back().begin(), bytes.end()};
  else
    parts_.push_back(bytes);
}

}  // namespace metatrace::onnx
