// Arguments and exit statuses. This is the only file that includes CLI11, which is slow to compile.

#include "commands.h"
#include "metatrace/symbolic/errors.h"

#include <CLI/CLI.hpp>

namespace metatrace::cli {
namespace {

constexpr const char* kFooter = R"(Examples:
  meta-trace dump llama.pt2 --input input_ids=batch,seq
  meta-trace check llama.pt2 --input input_ids=8,2048
  meta-trace ops llama.pt2
  meta-trace call < calls.jsonl

Exit status: 0 done, 1 the answer is no (a shape error or a mismatch), 2 bad usage or an unreadable file.)";

constexpr const char* kDumpFooter = R"(Examples:
  meta-trace dump llama.pt2                                  every value, in the file's symbols
  meta-trace dump llama.pt2 --input input_ids=batch,seq      the same, with names of your own
  meta-trace dump llama.pt2 --input input_ids=1,seq          batch 1, with exact strides for it
  meta-trace dump llama.pt2 --module layers.0.mlp            one module
  meta-trace dump llama.pt2 --format json > llama.json)";

constexpr const char* kCheckFooter = R"(Examples:
  meta-trace check llama.pt2 --input input_ids=8,2048        does it run at these sizes?
  meta-trace check llama.pt2                                 where is the file's own record wrong?

Exits with 1 on a shape error, or if the file's record differs from what is inferred.)";

constexpr const char* kOpsFooter = R"(Examples:
  meta-trace ops                                             every operator that has a rule, with its schema
  meta-trace ops llama.pt2                                   the model's operators, and which are missing

Exits with 1 if a node of the model cannot be inferred.)";

constexpr const char* kCallFooter = R"(Example:
  echo '{"op": "aten.t.default", "args": [{"tensor": {"dtype": "float32", "sizes": ["n", 3]}}]}' | meta-trace call)";

CLI::App* addModelCommand(CLI::App& app, const char* name, const char* purpose, const char* footer,
                          ModelOptions& options) {
  CLI::App* command = app.add_subcommand(name, purpose)->footer(footer);
  command->add_option("model", options.path, "A .pt2 file from torch.export.save, or a graph from graph.save")
      ->required()
      ->type_name("FILE");
  command
      ->add_option("--input", options.inputs,
                   "Fix or name an input's sizes: each is a number, a name, or _ to leave it. May be repeated")
      ->type_name("NAME=SIZES")
      ->allow_extra_args(false);
  command->add_option("--format", options.format, "How to print")
      ->check(CLI::IsMember({"text", "json"}))
      ->capture_default_str();
  return command;
}

int run(int argc, char** argv) {
  CLI::App app("Sizes, strides, dtypes and aliasing of a tensor program, as formulas, without running it.",
               "meta-trace");
  app.footer(kFooter)->require_subcommand(0, 1)->set_version_flag("--version", "meta-trace " METATRACE_VERSION);

  ModelOptions options;
  std::string module;
  CLI::App* dump = addModelCommand(app, "dump", "Print every value of a model, and its guards", kDumpFooter, options);
  dump->add_option("--module", module, "Only the nodes of this module and those inside it")->type_name("PATH");
  CLI::App* check =
      addModelCommand(app, "check", "Check a model at given sizes, and against its own record", kCheckFooter, options);
  CLI::App* ops =
      addModelCommand(app, "ops", "List the operators that are covered, or those of a model", kOpsFooter, options);
  CLI::Option* opsModel = ops->get_option("model")->required(false);
  ops->get_option("--input")->needs(opsModel);
  CLI::App* call =
      app.add_subcommand("call", "Answer operator calls, one JSON line each, from standard input")->footer(kCallFooter);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    throw InputError(std::string(error.what()) + " (see meta-trace --help)");
  }
  if (dump->parsed()) return runDump(options, module);
  if (check->parsed()) return runCheck(options);
  if (ops->parsed()) return runOps(options, !opsModel->empty());
  if (call->parsed()) return runCall();
  std::cerr << app.help();
  return BadUsage;
}

}  // namespace
}  // namespace metatrace::cli

int main(int argc, char** argv) {
  using namespace metatrace::cli;
  try {
    return run(argc, argv);
  } catch (const metatrace::ShapeError& error) {
    std::istringstream lines(error.what());
    for (std::string line; std::getline(lines, line);) writeDiagnostic(line);
    return AnswerIsNo;
  } catch (const std::bad_alloc&) {
    writeDiagnostic("meta-trace: error: out of memory");
  } catch (const std::exception& error) {
    writeDiagnostic(std::string("meta-trace: error: ") + error.what());
  }
  return BadUsage;
}
