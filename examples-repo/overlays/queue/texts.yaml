# Applied where the Repository has `overlay: queue`. It needs a Redis, and a Secret `redis` with the keys `address`
# (HOST:PORT) and, if there is one, `password`. Then: redis-cli rpush texts "The cat and the cat"
apiVersion: fission.io/v1
kind: MessageQueueTrigger
metadata:
  name: texts
spec:
  messageQueueType: redis
  topic: texts
  respTopic: counts
  errorTopic: rejects
  maxRetries: 3
  contentType: text/plain
  secret: redis
  functionref:
    name: words
