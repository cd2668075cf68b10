<!-- The jars of a Kafka broker, for the queue tests. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.meitner</groupId>
  <artifactId>test-kafka</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>4.1.0</version>
    </dependency>
  </dependencies>
</project>
