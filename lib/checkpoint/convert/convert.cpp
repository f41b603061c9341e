// Where a conversion's files go, so that a failure at any point leaves the destination as it was.

#include "convert/outputs.h"
#include "convert/own_files.h"
#include "file_names.h"
#include "metatrace/formats/atomic_file.h"
#include "metatrace/formats/output_file.h"
#include "read/locate.h"
#include "subject.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/StringRef.h>
#include <unistd.h>

#include <filesystem>

namespace metatrace::checkpoint {
namespace {

namespace fs = std::filesystem;

/// Also a link that leads nowhere.
bool isTaken(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

void checkMayReplace(const std::string& path, const ConversionJob& job) {
  if (!job.options.overwrites) throw NamedError(path + ": it is there already; --overwrite replaces it");
  if (!job.linkToFolder.empty())
    throw NamedError(fmt::format("{0}: it is a symbolic link, and the checkpoint that it leads to is not replaced "
                                 "through it; remove the link, or write into that folder as {0}/",
                                 job.linkToFolder));
}

/// The names by which Hugging Face's loader knows a model's weights.
ShardName usualName(Format format) {
  return format == Format::Torch ? ShardName{"pytorch_model", 0, 0, ".bin"} : ShardName{"model", 0, 0, ".safetensors"};
}

/// The file by which what is written into a folder is opened.
std::string mainName(const ConversionOptions& options) {
  const ShardName usual = usualName(options.format);
  return options.format == Format::Dcp ? kMetadataName
                                       : usual.stem + usual.extension + (options.shardBytes ? ".index.json" : "");
}

void writeOneFile(ConversionJob& job, std::span<const Output> outputs, const std::string& path, const Sink& out) {
  const Sink named = [&](std::string_view bytes) { aboutFile(path, [&] { out(bytes); }); };
  if (job.options.format == Format::Torch)
    writeTorch(job, outputs, job.options.shardBytes.has_value(), job.counting(named));
  else
    writeSafetensors(job, outputs, job.counting(named));
  ++job.result.files;
}

std::vector<std::span<const Output>> shardsOf(std::span<const Output> outputs, int64_t limit) {
  std::vector<std::span<const Output>> shards;
  while (!outputs.empty() || shards.empty()) {
    size_t count = 0;
    for (int64_t room = limit; count < outputs.size() && (count == 0 || outputs[count].entry.bytes() <= room); ++count)
      room -= outputs[count].entry.bytes();
    shards.push_back(outputs.first(count));
    outputs = outputs.subspan(count);
  }
  return shards;
}

/// Empty if it is damaged, which is no reason not to replace it.
std::set<std::string> filesNamedBy(const std::string& index) {
  std::set<std::string> files;
  try {
    for (auto& [key, file] : readIndex(*FilePool().open(index))) files.insert(std::move(file));
  } catch (const InputError&) {
    return {};
  }
  return files;
}

/// The files that go with the old index: those that it names, and leftovers with names like ours. Another index keeps
/// its own.
std::vector<std::string> oldShards(const std::string& folder, const std::vector<std::string>& names,
                                   const std::string& index, const ShardName& usual) {
  const std::set<std::string> named = filesNamedBy(folder + index);
  std::set<std::string> spared;
  for (const std::string& name : names)
    if (name != index && name.ends_with(".index.json")) spared.merge(filesNamedBy(folder + name));
  std::vector<std::string> old;
  for (const std::string& name : names) {
    const std::optional<ShardName> shard = ShardName::parse(name);
    // A variant such as `.fp16.safetensors` is another checkpoint.
    llvm::StringRef extension = shard ? shard->extension.c_str() : "";
    const bool isLikeOurs = shard && shard->stem == usual.stem && extension.consume_back(usual.extension) &&
                            extension.ltrim(".0123456789").empty();
    if (isLikeOurs || (named.contains(name) && name.ends_with(usual.extension) && !spared.contains(name)))
      old.push_back(name);
  }
  return old;
}

/// As for a distributed checkpoint: shards of fresh names, then the index in one step, and then the old shards go.
void writeShards(ConversionJob& job, const std::string& folder) {
  const ShardName usual = usualName(job.options.format);
  const std::string index = mainName(job.options);
  const std::vector<std::string> names = aboutFile(folder, [&] { return namesIn(folder); });
  const std::vector<std::string> old = oldShards(folder, names, index, usual);
  std::vector<std::string> replaced = old;
  if (llvm::is_contained(names, index)) replaced.push_back(index);
  checkSparesSource(job.source.contents(), folder, replaced);
  if (!replaced.empty()) checkMayReplace(folder + replaced[0], job);
  std::vector<std::string> oldPaths;
  oldPaths.reserve(old.size());
  for (const std::string& name : old) oldPaths.push_back(folder + name);
  const std::optional<Permissions> ofIndex = Permissions::of(folder + index);
  std::optional<Permissions> ofShards = Permissions::of(oldPaths);
  if (!ofShards) ofShards = ofIndex ? ofIndex : Permissions::of(job.predecessor);

  const std::vector<std::span<const Output>> shards = shardsOf(job.outputs, job.options.shardBytes.value_or(0));
  ShardName name{usual.stem, 0, std::ssize(shards), usual.extension};
  auto isUsed = [&](const std::string& other) {
    return other.ends_with(fmt::format("{:05}{}", name.count, name.extension));
  };
  for (int generation = 1; llvm::any_of(old, isUsed); ++generation)
    name.extension = fmt::format(".{}{}", generation, usual.extension);

  std::vector<std::string> written;
  auto removal = llvm::make_scope_exit([&] {
    for (const std::string& path : written) ::unlink(path.c_str());
  });
  WeightMap weights;
  for (const std::span<const Output> shard : shards) {
    ++name.number;
    const std::string path = folder + name.text();
    aboutFile(path, [&] {
      const std::unique_ptr<OutputFile> file = OutputFile::create(path, true, ofShards);
      if (!file) throw InputError("another program is writing it");
      writeOneFile(job, shard, path, [&](std::string_view bytes) { file->write(bytes); });
      file->finish();
    });
    written.push_back(path);
    for (const Output& output : shard) weights.emplace_back(output.entry.key, name.text());
  }
  aboutFile(folder + index, [&] {
    syncFolder(folder);
    const std::string temporary = folder + "." + index + ".tmp";
    ::unlink(temporary.c_str());
    const std::unique_ptr<OutputFile> file = OutputFile::create(temporary, true, ofIndex ? ofIndex : ofShards);
    if (!file) throw InputError("another program is writing it");
    file->write(indexText(weights, job.result.bytes));
    if (isTaken(folder + index)) checkMayReplace(folder + index, job);
    file->finishAs(folder + index);
    removal.release();
    syncFolder(folder);
  });
  for (const std::string& stale : old) ::unlink((folder + stale).c_str());
}

void writeFile(ConversionJob& job, const std::string& file) {
  checkSparesSource(job.source.contents(), file);
  if (isTaken(file)) checkMayReplace(file, job);
  auto produce = [&](const Sink& sink) {
    writeOneFile(job, job.outputs, file, sink);
    if (isTaken(file)) checkMayReplace(file, job);  // Another program may have written it meanwhile.
  };
  aboutFile(file, [&] { writeFileAtomically(file, produce, Permissions::of(job.predecessor)); });
}

/// A folder may hold checkpoints of several forms, of which readers take one.
void checkNeighbours(ConversionJob& job, const std::string& folder, std::vector<std::string> names) {
  const std::string own = mainName(job.options);
  const Contents& source = job.source.contents();
  const bool isSources = isSourcesFolder(source, folder) && !source.metadata.files.empty();
  std::string before = usualChoice(names);
  if (before.empty() && isSources && source.openedFiles.size() > 1) before = source.openedFiles[0];
  if (isSources)
    job.predecessor = source.folder + source.metadata.files[0];
  else if (!before.empty())
    job.predecessor = folder + before;
  if (before.empty() || before == own) return;
  if (!llvm::is_contained(names, own)) names.push_back(own);
  if (usualChoice(names) != own)
    throw InputError(fmt::format("{}{}: readers would take it instead of the new {}, so remove it or write elsewhere",
                                 folder, before, own));
  if (!job.options.overwrites)
    throw InputError(
        fmt::format("{}{}: readers would take the new {} instead of it; --overwrite allows that", folder, before, own));
  checkMayReplace(folder + before, job);
  job.result.warnings.push_back(fmt::format("{}{} stays, but readers of the folder now take {}", folder, before, own));
}

void writeFolder(ConversionJob& job, const std::string& folder) {
  const std::vector<std::string> names = aboutFile(folder, [&] { return namesIn(folder); });
  checkNeighbours(job, folder, names);
  if (job.options.shardBytes) return writeShards(job, folder);
  if (job.options.format != Format::Dcp) return writeFile(job, folder + mainName(job.options));
  std::vector<std::string> replaced = names;
  llvm::erase_if(replaced, [](const std::string& name) {
    return name != kMetadataName && !rankOfMetadata(name) && !name.ends_with(".distcp");
  });
  checkSparesSource(job.source.contents(), folder, replaced);
  if (!replaced.empty()) checkMayReplace(folder + replaced[0], job);
  writeDcp(job, folder);
}

/// The part of a path that is there, and the rest of it in normal form.
std::pair<fs::path, fs::path> splitAtMissing(const fs::path& path) {
  fs::path above = path;
  while (above.has_relative_path() && !isTaken(above)) above = above.parent_path();
  return {above, (path.lexically_relative(above) / "").lexically_normal().parent_path()};
}

/// It is filled inside a hidden folder and appears whole, together with any folders above it that were missing.
void writeNewFolder(ConversionJob& job, const fs::path& folder) {
  std::error_code error;
  auto check = [&] {
    if (error) throw InputError(fmt::format("{}: it cannot be made: {}", folder.string(), error.message()));
  };
  const auto [above, missing] = splitAtMissing(folder);
  fs::path hidden;
  for (int attempt = 0; hidden.empty() || !fs::create_directory(hidden, error); ++attempt) {
    check();
    hidden = above / fmt::format(".meta-trace-{}-{}.tmp", ::getpid(), attempt);
  }
  const auto removal = llvm::make_scope_exit([&] { fs::remove_all(hidden, error); });
  aboutFile(folder.string(), [&, &missing = missing] { makeFolder(hidden / missing, true); });
  try {
    writeFolder(job, hidden / missing / "");
  } catch (const InputError& failure) {
    llvm::StringRef message = failure.what();
    if (!message.consume_front((hidden / missing).string())) throw;
    throw InputError(folder.string() + message.str());
  }
  // Another program may have made some of the folders above it meanwhile.
  fs::path moved;
  for (const fs::path& part : missing) {
    moved /= part;
    fs::rename(hidden / moved, above / moved, error);
    if (error != std::errc::directory_not_empty) break;
  }
  check();
  aboutFile(folder.string(), [parent = (above / moved).parent_path()] { syncFolder(parent); });
}

}  // namespace

Converted convert(const Checkpoint& source, const std::string& destination, const ConversionOptions& options,
                  const Progress& progress) {
  if (destination.empty()) throw InputError("the destination has no name");
  ConversionJob job{source, options, ByteTally(progress)};
  chooseOutputs(job);

  fs::path path = destination;
  const std::string name = path.filename();
  const bool namesMainFile = name == kMetadataName || name.ends_with(".index.json");
  if (namesMainFile && name != mainName(options))
    throw InputError(
        fmt::format("{}: this conversion writes {} instead, so name the folder", destination, mainName(options)));
  if (name.empty() || namesMainFile) path = path.has_parent_path() ? path.parent_path() : ".";
  if (!isTaken(path)) {
    const auto [above, missing] = splitAtMissing(path);
    path = missing.empty() ? above / "." : above / missing;
  }

  const bool namesFolder = name.empty() || name == "." || name == "..";
  std::error_code error;
  if (!namesFolder && !namesMainFile && fs::is_symlink(path, error) && fs::is_directory(path, error))
    job.linkToFolder = destination;
  if (fs::is_directory(path, error))
    writeFolder(job, (path / "").string());
  else if (options.format != Format::Dcp && !options.shardBytes && !namesFolder)
    writeFile(job, path);
  else if (isTaken(path))
    throw InputError(destination + ": it is no folder, and this conversion writes one");
  else
    writeNewFolder(job, path);
  return std::move(job.result);
}

}  // namespace metatrace::checkpoint
