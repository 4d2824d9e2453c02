<?xml version="1.0" encoding="UTF-8"?>
<!--
  The Fast DDS profile of our nodes, unless the user has one. It keeps them off shared memory: that
  transport shares locks between processes, so one frozen node can block the others for seconds,
  and its default segment is smaller than one VGA frame.
-->
<dds xmlns="http://www.eprosima.com">
  <profiles>
    <transport_descriptors>
      <transport_descriptor>
        <transport_id>seg_fusion_udp</transport_id>
        <type>UDPv4</type>
        <!-- Room for several frames. Linux caps these at net.core.wmem_max and rmem_max. -->
        <sendBufferSize>4194304</sendBufferSize>
        <receiveBufferSize>4194304</receiveBufferSize>
        <maxInitialPeersRange>32</maxInitialPeersRange>
      </transport_descriptor>
    </transport_descriptors>
    <participant profile_name="seg_fusion" is_default_profile="true">
      <rtps>
        <useBuiltinTransports>false</useBuiltinTransports>
        <userTransports>
          <transport_id>seg_fusion_udp</transport_id>
        </userTransports>
        <!-- LOCALHOST discovery may add shared memory back. This keeps peers from sending over it. -->
        <defaultUnicastLocatorList>
          <locator><udpv4/></locator>
        </defaultUnicastLocatorList>
        <!-- A restarted node may be found only by its next announcement, 3 s away by default. -->
        <builtin>
          <discovery_config>
            <leaseAnnouncement><sec>0</sec><nanosec>500000000</nanosec></leaseAnnouncement>
          </discovery_config>
        </builtin>
      </rtps>
    </participant>
  </profiles>
</dds>
