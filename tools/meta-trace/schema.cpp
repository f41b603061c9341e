#include "commands.h"
#include "metatrace/render/checkpoint_views.h"

namespace metatrace::cli {

ExitStatus runSchema(const std::vector<std::string>& words) {
  std::string command;
  for (const std::string& word : words) (command += command.empty() ? "" : " ") += word;
  writeJsonSchema(checkpoint::allCommands(), command, writeOutput);
  return Done;
}

}  // namespace metatrace::cli
