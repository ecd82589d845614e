<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>io.leasehold</groupId>
    <artifactId>leasehold-parent</artifactId>
    <version>0.1.0</version>
  </parent>
  <artifactId>leasehold-shedlock</artifactId>
  <description>ShedLock's LockProvider on leasehold</description>

  <properties>
    <module.name>io.leasehold.shedlock</module.name>
  </properties>

  <dependencies>
    <dependency>
      <groupId>io.leasehold</groupId>
      <artifactId>leasehold</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>net.javacrumbs.shedlock</groupId>
      <artifactId>shedlock-core</artifactId>
      <version>${shedlock.version}</version>
      <scope>provided</scope>
    </dependency>
  </dependencies>
</project>
