// The function table that a framework loads, with its errors and events.
#include <utility>

#include "libtpu.h"
#include "pjrt.h"

namespace torchgate {

// Newer frameworks call an error's methods through the error. Older ones use the slots.
struct ErrorMethods {
  size_t size, error_size;
  void* extensions;
  void (*destroy)(Error*);
  void (*message)(const Error*, const char**, size_t*);
  int (*status)(const Error*);
  void (*visit_payloads)(const Error*, void*, void*);
};

struct Error {
  const ErrorMethods* methods;
  Failure failure;
};

Error* new_error(Failure failure) {
  static const ErrorMethods methods{
      sizeof(ErrorMethods),
      sizeof(void*),
      nullptr,
      [](Error* error) { delete error; },
      [](const Error* error, const char** text, size_t* count) {
        *text = error->failure.message.data();
        *count = error->failure.message.size();
      },
      [](const Error* error) { return error->failure.status; },
      [](const Error*, void*, void*) {},
  };
  return new Error{&methods, std::move(failure)};
}

Api& own_api() {
  static Api api;
  return api;
}

namespace {

template <size_t slot>
Error* unimplemented(void*) {
  std::string name = "PJRT slot " + std::to_string(slot);
  if constexpr (slot < kSlotCount) name = kSlotNames[slot];
  return new_error({kUnimplemented, name + " is unimplemented on the virtual TPU"});
}

template <size_t... slots>
void refuse_all(std::index_sequence<slots...>) {
  ((own_api().slots[slots] = unimplemented<slots>), ...);
}

template <Slot... slots>
void leave_to_libtpu() {
  (serve(slots, [](Args& args) { libtpu::call(slots, args); }), ...);
}

void serve_errors_and_events() {
  serve(Error_Destroy, [](On<Error>& a) { delete a.self; });
  serve(Error_Message, [](Get<Error, Text>& a) { a.value = text_of(a.self->failure.message); });
  serve(Error_GetCode, [](Get<Error, int>& a) { a.value = a.self->failure.status; });
  serve(Error_ForEachPayload, [](Args&) {});

  struct OnReady : On<Event> {
    void (*callback)(Error*, void*);
    void* context;
  };
  for (Slot slot : {Event_Destroy, Event_Error, Event_Await}) serve(slot, [](Args&) {});
  serve(Event_IsReady, [](Get<Event, bool>& a) { a.value = true; });
  serve(Event_OnReady, [](OnReady& a) { a.callback(nullptr, a.context); });
}

const Api* fill_table() {
  Api& api = own_api();
  api.size = sizeof(Api) - kSpareSlots * sizeof(Function);
  api.extensions = layouts_extension();
  api.version.size = sizeof(api.version);
  api.version.minor_number = kApiMinorVersion;
  refuse_all(std::make_index_sequence<kSlotCount + kSpareSlots>());

  // These calls only ever receive objects that libtpu made.
  leave_to_libtpu<Plugin_Attributes, DeviceDescription_Id, DeviceDescription_Attributes,
                  DeviceDescription_Kind, DeviceDescription_DebugString, DeviceDescription_ToString,
                  TopologyDescription_Create, TopologyDescription_Destroy,
                  TopologyDescription_PlatformName, TopologyDescription_PlatformVersion,
                  TopologyDescription_GetDeviceDescriptions, TopologyDescription_Serialize,
                  TopologyDescription_Deserialize, TopologyDescription_Attributes,
                  TopologyDescription_Fingerprint, TopologyDescription_GetMemorySpaceKindIds,
                  TopologyDescription_MakeCanonicalShapeForMemorySpace, ExecuteContext_Create,
                  ExecuteContext_Destroy>();
  serve(Plugin_Initialize, [](Args&) { libtpu::load(); });
  serve_errors_and_events();
  serve_client();
  serve_buffers();
  serve_executables();
  return &api;
}

}  // namespace
}  // namespace torchgate

extern "C" [[gnu::visibility("default")]] const torchgate::Api* GetPjrtApi() {
  static const torchgate::Api* api = torchgate::fill_table();
  return api;
}
