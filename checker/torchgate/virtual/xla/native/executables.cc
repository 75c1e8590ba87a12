// Compiling asks the process in `compiler.py`. Executing makes buffers of the results' shapes.
//
// Python is not called from here, since PJRT's caller may be a thread that waits for the GIL.
#include <spawn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>
#include <memory>
#include <mutex>
#include <sstream>

#include "tpu.h"

namespace {

struct Program {
  std::string number, module;
  std::vector<PJRT_Buffer> results;
  // The same shapes, as PJRT asks for them.
  std::vector<PJRT_Buffer_Type> types;
  std::vector<int64_t> dims;
  std::vector<size_t> ranks;
};

}  // namespace

struct PJRT_Executable {
  std::shared_ptr<const Program> program;
};
struct PJRT_LoadedExecutable : PJRT_Executable {};

namespace {

int start_compiler() {
  int ends[2];
  const char* command = getenv("TORCHGATE_TPU_COMPILER");
  if (!command || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return -1;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  const char* words[] = {"/bin/sh", "-c", command, nullptr};
  pid_t child;
  posix_spawn(&child, words[0], &actions, nullptr, const_cast<char**>(words), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  return ends[0];
}

template <typename Call, typename Byte>
bool transfer(Call call, int socket, Byte* data, size_t size) {
  while (size) {
    ssize_t done = call(socket, data, size, MSG_NOSIGNAL);
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) return false;
    data += done;
    size -= done;
  }
  return true;
}

// Each part of a message is its length in eight bytes, and then its bytes.
bool put(int socket, const char* data, uint64_t size) {
  return transfer(send, socket, reinterpret_cast<const char*>(&size), sizeof size) &&
         transfer(send, socket, data, size);
}

bool take(int socket, std::string& part) {
  uint64_t size;
  if (!transfer(recv, socket, reinterpret_cast<char*>(&size), sizeof size)) return false;
  part.resize(size);
  return transfer(recv, socket, part.data(), size);
}

// A line for each result: its type, the bits of its element, and its lengths.
void read_results(const std::string& text, Program& program) {
  std::istringstream lines(text);
  for (std::string line, type; getline(lines, line);) {
    std::istringstream fields(line);
    PJRT_Buffer& result = program.results.emplace_back();
    fields >> type >> result.element;
    result.type = type_named(type);
    for (int64_t length; fields >> length;) result.dims.push_back(length);
    program.types.push_back(result.type);
    program.dims.insert(program.dims.end(), result.dims.begin(), result.dims.end());
    program.ranks.push_back(result.dims.size());
  }
}

PJRT_Error* compile(PJRT_Client_Compile_Args* a) {
  static std::mutex& lock = *new std::mutex;
  std::lock_guard<std::mutex> held(lock);
  static int compiler = start_compiler();
  static uint64_t programs = 0;
  auto program = std::make_shared<Program>();
  std::string error, results, description;
  if (!(put(compiler, a->program->format, a->program->format_size) &&
        put(compiler, a->program->code, a->program->code_size) &&
        put(compiler, a->compile_options, a->compile_options_size) && take(compiler, error) &&
        take(compiler, program->module) && take(compiler, results) && take(compiler, description)))
    error = "the virtual TPU's compiler has ended";
  if (!error.empty()) return new PJRT_Error{PJRT_Error_Code_INTERNAL, error};
  read_results(results, *program);
  program->number = std::to_string(++programs);
  record("compile " + program->number + " " + description);
  a->executable = new PJRT_LoadedExecutable{{program}};
  return nullptr;
}

// The chips of one execution all do the same, so the log has the first.
PJRT_Error* execute(PJRT_LoadedExecutable_Execute_Args* a) {
  const Program& program = *a->executable->program;
  for (size_t chip = 0; chip < a->num_devices; chip++) {
    PJRT_Device* device = a->execute_device ? a->execute_device : addressable_devices().at(chip);
    for (size_t index = 0; index < program.results.size(); index++)
      a->output_lists[chip][index] = place(program.results[index], device, chip == 0);
    if (a->device_complete_events) a->device_complete_events[chip] = new PJRT_Event;
  }
  std::string line = "execute " + program.number;
  for (size_t index = 0; index < a->num_args; index++)
    line += " " + std::to_string(a->argument_lists[0][index]->number);
  line += " :";
  for (size_t index = 0; index < program.results.size(); index++)
    line += " " + std::to_string(a->output_lists[0][index]->number);
  record(line);
  return nullptr;
}

PJRT_Error* optimized_program(PJRT_Executable_OptimizedProgram_Args* a) {
  const std::string& module = a->executable->program->module;
  a->program->format = "hlo_with_config";
  a->program->format_size = strlen(a->program->format);
  if (a->program->code) memcpy(a->program->code, module.data(), module.size());
  a->program->code_size = module.size();
  return nullptr;
}

}  // namespace

void implement_executables() {
  api.PJRT_Client_Compile = compile;
  api.PJRT_LoadedExecutable_Execute = execute;
  api.PJRT_Executable_OptimizedProgram = optimized_program;
  IMPLEMENT(LoadedExecutable_Destroy, delete a->executable);
  IMPLEMENT(LoadedExecutable_GetExecutable, a->executable = new PJRT_Executable(*a->loaded_executable));
  IMPLEMENT(LoadedExecutable_AddressableDevices,
            a->addressable_devices = addressable_devices().data();
            a->num_addressable_devices = addressable_devices().size());
  IMPLEMENT(LoadedExecutable_Delete);
  IMPLEMENT(LoadedExecutable_IsDeleted, a->is_deleted = false);
  IMPLEMENT(Executable_Destroy, delete a->executable);
  IMPLEMENT(Executable_Name, a->executable_name = "virtual"; a->executable_name_size = 7);
  IMPLEMENT(Executable_NumOutputs, a->num_outputs = a->executable->program->results.size());
  IMPLEMENT(Executable_OutputElementTypes,
            a->output_types = const_cast<PJRT_Buffer_Type*>(a->executable->program->types.data());
            a->num_output_types = a->executable->program->types.size());
  IMPLEMENT(Executable_OutputDimensions,
            a->dims = a->executable->program->dims.data();
            a->dim_sizes = a->executable->program->ranks.data();
            a->num_outputs = a->executable->program->ranks.size());
}
