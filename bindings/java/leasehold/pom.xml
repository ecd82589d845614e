<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>io.leasehold</groupId>
    <artifactId>leasehold-parent</artifactId>
    <version>0.1.0</version>
  </parent>
  <artifactId>leasehold</artifactId>
  <description>A distributed lock on Redis</description>

  <properties>
    <module.name>io.leasehold</module.name>
  </properties>

  <build>
    <resources>
      <resource>
        <directory>${cargo.output}</directory>
        <includes>
          <include>libleasehold_jni.so</include>
          <include>libleasehold_jni.dylib</include>
        </includes>
        <targetPath>io/leasehold/native/${os.name}-${os.arch}</targetPath>
      </resource>
    </resources>
    <plugins>
      <plugin>
        <groupId>org.codehaus.mojo</groupId>
        <artifactId>exec-maven-plugin</artifactId>
        <version>3.6.2</version>
        <executions>
          <execution>
            <phase>generate-resources</phase>
            <goals>
              <goal>exec</goal>
            </goals>
            <configuration>
              <executable>cargo</executable>
              <commandlineArgs>build --locked --target-dir "${cargo.target}" ${cargo.arguments}</commandlineArgs>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <configuration>
          <!-- A release build may be older than the debug build that it replaces. -->
          <overwrite>true</overwrite>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <configuration>
          <outputDirectory>${project.basedir}/../target</outputDirectory>
          <forceCreation>true</forceCreation>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
