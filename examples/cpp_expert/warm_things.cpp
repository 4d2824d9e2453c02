// An expert in C++ that shares no code with seg_fusion_ros: whatever is warm is a person.
// It reads mono16 on /thermal/image_raw. See docs/expert-format.md for the three messages.
#include <diagnostic_msgs/msg/diagnostic_status.h>
#include <diagnostic_msgs/msg/key_value.h>
#include <rcl/rcl.h>
#include <rcutils/sha256.h>
#include <rosidl_runtime_c/primitives_sequence_functions.h>
#include <rosidl_runtime_c/string_functions.h>
#include <sensor_msgs/msg/image.h>
#include <std_msgs/msg/header.h>
#include <std_msgs/msg/string.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <map>
#include <random>
#include <string>

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;
using Image = sensor_msgs__msg__Image;

const std::string NAME = "warm", CAMERA = "/thermal/image_raw";
const double WARM_COUNTS = 30300, SOFTNESS_COUNTS = 15;
const uint32_t STRIDE = 4;

// It knows one class, and "other" covers the rig's remaining ones.
const std::string CARD = R"({"version": 1,
  "inputs": [{"modality": "thermal", "width": 640, "height": 512}],
  "classes": [{"name": "other", "color": [0, 0, 0]}, {"name": "person", "color": [240, 30, 40]}],
  "weights": {"sha256": ")" + std::string(64, '0') + R"("}})";

void check(rcl_ret_t result) {
  if (result != RCL_RET_OK) {
    std::fprintf(stderr, "error: %s\n", rcutils_get_error_string().str);
    std::exit(1);
  }
}

void assign(rosidl_runtime_c__String& field, const std::string& text) {
  rosidl_runtime_c__String__assign(&field, text.c_str());
}

std::string sha256(const std::string& text) {
  rcutils_sha256_ctx_t context;
  uint8_t digest[32];
  char hex[65];
  rcutils_sha256_init(&context);
  rcutils_sha256_update(&context, reinterpret_cast<const uint8_t*>(text.data()), text.size());
  rcutils_sha256_final(&context, digest);
  for (int i = 0; i < 32; ++i) std::snprintf(hex + 2 * i, 3, "%02x", digest[i]);
  return hex;
}

bool is_usable(const Image& image) {
  return !std::strcmp(image.encoding.data, "mono16") && !image.is_bigendian &&
         std::min(image.width, image.height) >= STRIDE && image.step / 2 >= image.width &&
         image.data.size >= size_t{image.step} * image.height;
}

void publish_tensor(const rcl_publisher_t& publisher, const Image& image) {
  Image* tensor = sensor_msgs__msg__Image__create();
  std_msgs__msg__Header__copy(&image.header, &tensor->header);
  tensor->width = image.width / STRIDE, tensor->height = image.height / STRIDE;
  tensor->step = 2 * tensor->width;
  assign(tensor->encoding, "8UC2");
  rosidl_runtime_c__uint8__Sequence__init(&tensor->data, tensor->step * tensor->height);
  uint8_t* out = tensor->data.data;
  for (size_t y = 0; y < tensor->height; ++y) {
    for (size_t x = 0; x < tensor->width; ++x) {
      const size_t row = STRIDE * y + STRIDE / 2, column = STRIDE * x + STRIDE / 2;
      const uint8_t* pixel = image.data.data + row * image.step + 2 * column;
      const double warmth = ((pixel[0] | pixel[1] << 8) - WARM_COUNTS) / SOFTNESS_COUNTS;
      const double person = 1 / (1 + std::exp(-warmth));
      for (double p : {1 - person, person}) *out++ = std::min(255.0, std::round(-16 * std::log(p)));
    }
  }
  check(rcl_publish(&publisher, tensor, nullptr));
  sensor_msgs__msg__Image__destroy(tensor);
}

void publish_heartbeat(const rcl_publisher_t& publisher, const std::map<std::string, std::string>& values) {
  auto* status = diagnostic_msgs__msg__DiagnosticStatus__create();
  assign(status->name, NAME);
  diagnostic_msgs__msg__KeyValue__Sequence__init(&status->values, values.size());
  auto* pair = status->values.data;
  for (const auto& [key, value] : values) assign(pair->key, key), assign(pair++->value, value);
  check(rcl_publish(&publisher, status, nullptr));
  diagnostic_msgs__msg__DiagnosticStatus__destroy(status);
}

int main(int argc, char** argv) {
  auto init = rcl_get_zero_initialized_init_options();
  auto context = rcl_get_zero_initialized_context();
  auto node = rcl_get_zero_initialized_node();
  const auto node_options = rcl_node_get_default_options();
  check(rcl_init_options_init(&init, rcl_get_default_allocator()));
  check(rcl_init(argc, argv, &init, &context));
  check(rcl_node_init(&node, ("expert_" + NAME).c_str(), "/seg_fusion", &context, &node_options));

  const auto advertise = [&](const rosidl_message_type_support_t* type, std::string topic, bool latched) {
    auto publisher = rcl_get_zero_initialized_publisher();
    auto options = rcl_publisher_get_default_options();  // Reliable.
    options.qos.depth = 1;
    if (latched) options.qos.durability = RMW_QOS_POLICY_DURABILITY_TRANSIENT_LOCAL;
    check(rcl_publisher_init(&publisher, &node, type, topic.c_str(), &options));
    return publisher;
  };
  const auto* image_type = ROSIDL_GET_MSG_TYPE_SUPPORT(sensor_msgs, msg, Image);
  const auto* status_type = ROSIDL_GET_MSG_TYPE_SUPPORT(diagnostic_msgs, msg, DiagnosticStatus);
  const auto* string_type = ROSIDL_GET_MSG_TYPE_SUPPORT(std_msgs, msg, String);
  const auto tensors = advertise(image_type, "experts/" + NAME + "/probabilities", false);
  const auto cards = advertise(string_type, "experts/" + NAME + "/card", true);
  const auto heartbeats = advertise(status_type, "heartbeats", false);

  auto camera = rcl_get_zero_initialized_subscription();
  auto options = rcl_subscription_get_default_options();  // For a reliable camera.
  options.qos.depth = 1;
  check(rcl_subscription_init(&camera, &node, image_type, CAMERA.c_str(), &options));
  auto wait_set = rcl_get_zero_initialized_wait_set();
  check(rcl_wait_set_init(&wait_set, 1, 0, 0, 0, 0, 0, &context, rcl_get_default_allocator()));

  auto* card = std_msgs__msg__String__create();
  assign(card->data, CARD);
  check(rcl_publish(&cards, card, nullptr));

  std::map<std::string, std::string> heartbeat{
    {"version", "1"}, {"instance", std::to_string(std::random_device{}())},
    {"card_hash", sha256(CARD)}, {"cameras", CAMERA}};
  Image* image = sensor_msgs__msg__Image__create();
  for (Clock::time_point last_image, last_heartbeat; rcl_context_is_valid(&context);) {
    check(rcl_wait_set_clear(&wait_set));
    check(rcl_wait_set_add_subscription(&wait_set, &camera, nullptr));
    if (rcl_wait(&wait_set, RCL_MS_TO_NS(20)) == RCL_RET_OK &&
        rcl_take(&camera, image, nullptr, nullptr) == RCL_RET_OK && is_usable(*image)) {
      publish_tensor(tensors, *image);
      heartbeat["source_width"] = std::to_string(image->width);
      heartbeat["source_height"] = std::to_string(image->height);
      last_image = Clock::now();
    }
    if (Clock::now() - last_heartbeat >= 100ms) {
      heartbeat["state"] = Clock::now() - last_image < 500ms ? "ok" : "no input";
      publish_heartbeat(heartbeats, heartbeat);
      last_heartbeat = Clock::now();
    }
  }
}
