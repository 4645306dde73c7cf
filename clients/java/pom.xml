<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>calm</groupId>
  <artifactId>calm-client</artifactId>
  <version>1.0.0</version>

  <properties>
    <maven.compiler.release>17</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <!-- The two code generators must be of the libraries' releases. These are Debian 12's. -->
    <protoc>protoc</protoc>
    <protobuf.version>3.21.12</protobuf.version>
    <grpc.plugin>/usr/bin/grpc_java_plugin</grpc.plugin>
    <grpc.version>1.41.3</grpc.version>
    <annotations.version>1.0</annotations.version>
    <protos>${project.basedir}/../../protos</protos>
    <generated>${project.build.directory}/generated-sources/protos</generated>
  </properties>

  <dependencies>
    <dependency>
      <groupId>com.google.protobuf</groupId>
      <artifactId>protobuf-java</artifactId>
      <version>${protobuf.version}</version>
    </dependency>
    <dependency>
      <groupId>io.grpc</groupId>
      <artifactId>grpc-protobuf</artifactId>
      <version>${grpc.version}</version>
    </dependency>
    <dependency>
      <groupId>io.grpc</groupId>
      <artifactId>grpc-stub</artifactId>
      <version>${grpc.version}</version>
    </dependency>
    <dependency>
      <groupId>io.grpc</groupId>
      <artifactId>grpc-netty</artifactId>
      <version>${grpc.version}</version>
      <scope>runtime</scope>
    </dependency>
    <!-- For @Generated, in the generated stubs. -->
    <dependency>
      <groupId>javax.annotation</groupId>
      <artifactId>jsr250-api</artifactId>
      <version>${annotations.version}</version>
      <scope>provided</scope>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <version>3.3.0</version>
      </plugin>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.10.1</version>
      </plugin>
      <plugin>
        <groupId>org.codehaus.mojo</groupId>
        <artifactId>exec-maven-plugin</artifactId>
        <version>3.1.0</version>
        <executions>
          <execution>
            <id>protoc</id>
            <phase>generate-sources</phase>
            <goals>
              <goal>exec</goal>
            </goals>
            <configuration>
              <executable>${protoc}</executable>
              <workingDirectory>${generated}</workingDirectory>
              <sourceRoot>${generated}</sourceRoot>
              <commandlineArgs>
                "--proto_path=${protos}" "--plugin=protoc-gen-grpc-java=${grpc.plugin}"
                --java_out=. --grpc-java_out=. calm/v1/scoring.proto
              </commandlineArgs>
            </configuration>
          </execution>
          <execution>
            <id>default-cli</id>
            <configuration>
              <mainClass>calm.example.Score</mainClass>
              <cleanupDaemonThreads>false</cleanupDaemonThreads>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <!-- For a build from Debian's packages, with no network. -->
    <profile>
      <id>debian</id>
      <properties>
        <protobuf.version>debian</protobuf.version>
        <grpc.version>debian</grpc.version>
        <annotations.version>debian</annotations.version>
      </properties>
    </profile>
  </profiles>
</project>
