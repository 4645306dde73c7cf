package calm.example;

import calm.v1.DescribeModelRequest;
import calm.v1.DescribeModelResponse;
import calm.v1.ScoreRequest;
import calm.v1.ScoreResponse;
import calm.v1.ScoringGrpc;
import io.grpc.ChannelCredentials;
import io.grpc.Grpc;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.stub.ClientCallStreamObserver;
import io.grpc.stub.ClientResponseObserver;
import io.grpc.stub.MetadataUtils;
import java.time.Duration;
import java.util.Iterator;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/** Scores batches on a calm-service worker. It is thread-safe, and does not retry. */
public final class CalmClient implements AutoCloseable {
  private static final Metadata.Key<String> AUTHORIZATION =
      Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER);

  private final ManagedChannel channel;
  private final Duration timeout;

  /** {@code token} may be null. {@code timeout} is for each call, and for a stream as a whole. */
  public CalmClient(
      String address, ChannelCredentials credentials, String token, Duration timeout) {
    Metadata headers = new Metadata();
    if (token != null) {
      headers.put(AUTHORIZATION, "Bearer " + token);
    }
    this.timeout = timeout;
    this.channel =
        Grpc.newChannelBuilder(address, credentials)
            .intercept(MetadataUtils.newAttachHeadersInterceptor(headers))
            // The worker limits its replies, and gRPC's default of 4 MiB is below that limit.
            .maxInboundMessageSize(Integer.MAX_VALUE)
            .build();
  }

  public DescribeModelResponse describe(String model) {
    return blocking().describeModel(DescribeModelRequest.newBuilder().setModel(model).build());
  }

  /** Throws {@link io.grpc.StatusRuntimeException} if the batch is refused. */
  public ScoreResponse score(ScoreRequest batch) {
    return blocking().score(batch);
  }

  /**
   * Gives {@code replies} one reply for each batch, in order; that of a refused batch has its error
   * set. Batches are drawn only as fast as the worker takes them.
   */
  public CompletableFuture<Void> stream(
      Iterator<ScoreRequest> batches, Consumer<ScoreResponse> replies) {
    Stream stream = new Stream(batches, replies);
    ScoringGrpc.newStub(channel)
        .withDeadlineAfter(timeout.toNanos(), TimeUnit.NANOSECONDS)
        .scoreStream(stream);
    return stream.done;
  }

  @Override
  public void close() throws InterruptedException {
    channel.shutdownNow().awaitTermination(timeout.toNanos(), TimeUnit.NANOSECONDS);
  }

  private ScoringGrpc.ScoringBlockingStub blocking() {
    return ScoringGrpc.newBlockingStub(channel)
        .withDeadlineAfter(timeout.toNanos(), TimeUnit.NANOSECONDS);
  }

  /** gRPC runs a call's callbacks one at a time, so this needs no lock. */
  private static final class Stream implements ClientResponseObserver<ScoreRequest, ScoreResponse> {
    private final CompletableFuture<Void> done = new CompletableFuture<>();
    private final Iterator<ScoreRequest> batches;
    private final Consumer<ScoreResponse> replies;
    private boolean sentAll;

    Stream(Iterator<ScoreRequest> batches, Consumer<ScoreResponse> replies) {
      this.batches = batches;
      this.replies = replies;
    }

    @Override
    public void beforeStart(ClientCallStreamObserver<ScoreRequest> requests) {
      requests.setOnReadyHandler(
          () -> {
            while (!sentAll && requests.isReady()) {
              if (batches.hasNext()) {
                requests.onNext(batches.next());
              } else {
                sentAll = true;
                requests.onCompleted();
              }
            }
          });
    }

    @Override
    public void onNext(ScoreResponse reply) {
      replies.accept(reply);
    }

    @Override
    public void onError(Throwable error) {
      done.completeExceptionally(error);
    }

    @Override
    public void onCompleted() {
      done.complete(null);
    }
  }
}
