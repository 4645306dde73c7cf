package calm.example;

import static java.util.stream.Collectors.joining;

import calm.v1.Column;
import calm.v1.ScoreRequest;
import calm.v1.ScoreResponse;
import io.grpc.InsecureChannelCredentials;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;

/**
 * {@code Score ADDRESS MODEL ROW...} scores the first row in a unary call, and then every row on a
 * stream. A row is the model's inputs in order, with commas between them. It prints each row's raw
 * score, or one for each class where the model has many.
 */
public final class Score {
  private Score() {}

  public static void main(String[] args) throws InterruptedException {
    if (args.length < 3) {
      throw new IllegalArgumentException("usage: Score ADDRESS MODEL ROW...");
    }
    String model = args[1];
    String token = System.getenv("CALM_TOKEN");
    try (CalmClient client =
        new CalmClient(args[0], InsecureChannelCredentials.create(), token, Duration.ofMinutes(1))) {
      System.out.println("inputs " + String.join(",", client.describe(model).getInputNamesList()));
      List<ScoreRequest> batches =
          Arrays.stream(args).skip(2).map(row -> batch(model, row)).toList();
      print("unary", client.score(batches.get(0)));
      client.stream(batches.iterator(), reply -> print("streamed", reply)).join();
    }
  }

  /** The model's schema types each column, so numbers may be sent as text. */
  private static ScoreRequest batch(String model, String row) {
    ScoreRequest.Builder batch = ScoreRequest.newBuilder().setEdition(2).setModel(model).setId(row);
    for (String cell : row.split(",", -1)) {
      batch.addColumns(Column.newBuilder().addTexts(cell));
    }
    return batch.setWidth(batch.getColumnsCount()).build();
  }

  private static void print(String call, ScoreResponse reply) {
    String scores = reply.getScoreList().stream().map(String::valueOf).collect(joining(" "));
    String result = reply.hasError() ? reply.getError().getMessage() : scores;
    System.out.println(call + " " + reply.getId() + ": " + result);
  }
}
