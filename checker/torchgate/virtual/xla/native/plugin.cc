// The plugin's entry point, and its log. `log.py` reads the log's lines.
#include <cstddef>
#include <mutex>

#include "tpu.h"

PJRT_Api api;

namespace {

std::mutex& log_lock = *new std::mutex;
std::string& pending = *new std::string;

PJRT_Error* unimplemented(void*) {
  return new PJRT_Error{PJRT_Error_Code_UNIMPLEMENTED, "the virtual TPU does not model this call"};
}

void implement_errors_and_events() {
  api.PJRT_Error_Destroy = [](PJRT_Error_Destroy_Args* a) { delete a->error; };
  api.PJRT_Error_Message = [](PJRT_Error_Message_Args* a) {
    a->message = a->error->message.data();
    a->message_size = a->error->message.size();
  };
  IMPLEMENT(Error_GetCode, a->code = a->error->code);
  IMPLEMENT(Event_Destroy, delete a->event);
  IMPLEMENT(Event_IsReady, a->is_ready = true);
  IMPLEMENT(Event_Error);
  IMPLEMENT(Event_Await);
  IMPLEMENT(Event_OnReady, a->callback(nullptr, a->user_arg));
}

}  // namespace

void record(const std::string& line) {
  std::lock_guard<std::mutex> held(log_lock);
  pending.append(line).push_back('\n');
}

// The lines since the last call. They last until the next.
extern "C" const char* tpu_take_log() {
  static std::string& taken = *new std::string;
  std::lock_guard<std::mutex> held(log_lock);
  taken.clear();
  taken.swap(pending);
  return taken.c_str();
}

extern "C" const PJRT_Api* GetPjrtApi() {
  if (api.struct_size) return &api;
  api.struct_size = PJRT_Api_STRUCT_SIZE;
  api.pjrt_api_version = {PJRT_Api_Version_STRUCT_SIZE, nullptr, PJRT_API_MAJOR, PJRT_API_MINOR};
  // Every call takes one pointer and returns an error, so one function can refuse them all.
  auto slots = reinterpret_cast<PJRT_Error* (**)(void*)>(&api);
  size_t first = offsetof(PJRT_Api, PJRT_Error_GetCode) / sizeof *slots;
  for (size_t slot = first; slot < sizeof api / sizeof *slots; slot++) slots[slot] = unimplemented;
  IMPLEMENT(Plugin_Initialize);
  IMPLEMENT(Plugin_Attributes, a->attributes = nullptr; a->num_attributes = 0);
  implement_errors_and_events();
  implement_client();
  implement_buffers();
  implement_executables();
  return &api;
}
