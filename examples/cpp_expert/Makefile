# PREFIX is a ROS installation, Jazzy or later.
PREFIX ?= /opt/ros/$(ROS_DISTRO)
OUT ?= warm_things

MESSAGES := diagnostic_msgs sensor_msgs std_msgs
PACKAGES := $(MESSAGES) builtin_interfaces rcl rcl_yaml_param_parser rcutils rmw service_msgs \
  rosidl_dynamic_typesupport rosidl_runtime_c rosidl_typesupport_interface type_description_interfaces
LIBRARIES := rcl rcutils rosidl_runtime_c \
  $(MESSAGES:=__rosidl_generator_c) $(MESSAGES:=__rosidl_typesupport_c)
LIB := $(abspath $(PREFIX))/lib

$(OUT): warm_things.cpp
	$(CXX) -std=c++17 -O2 -Wall $< -o $@ $(PACKAGES:%=-isystem $(PREFIX)/include/%) \
	  -L$(LIB) -Wl,-rpath,$(LIB),--disable-new-dtags $(LIBRARIES:%=-l%) $(LDLIBS)
