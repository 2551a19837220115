// Serves pstest, the fake Pub/Sub of Google's Go client, at the address given, with the three calls
// mended in which it falls short of Google's emulator.
package main

import (
	"context"
	"log"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"cloud.google.com/go/pubsub/v2/pstest"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

type server struct {
	*pstest.GServer
	fake   *pstest.Server
	copies sync.Map
}

// Pull answers as soon as there is a message. pstest would first sleep for half a second.
func (s *server) Pull(ctx context.Context, request *pb.PullRequest) (*pb.PullResponse, error) {
	request.ReturnImmediately = true
	for range 25 {
		reply, err := s.GServer.Pull(ctx, request)
		if err != nil || len(reply.ReceivedMessages) > 0 {
			return proto.CloneOf(reply), err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
	return &pb.PullResponse{}, nil
}

// Acknowledge reports the ids of earlier deliveries, where the subscription asks for that.
func (s *server) Acknowledge(ctx context.Context, request *pb.AcknowledgeRequest) (*emptypb.Empty, error) {
	subscription, err := s.GetSubscription(ctx, &pb.GetSubscriptionRequest{Subscription: request.Subscription})
	if err != nil || !subscription.EnableExactlyOnceDelivery {
		return s.GServer.Acknowledge(ctx, request)
	}
	stale, current := map[string]string{}, []string{}
	for _, ackID := range request.AckIds {
		id, delivery, _ := strings.Cut(ackID, ":")
		if message := s.fake.Message(id); message != nil && delivery == strconv.Itoa(message.Deliveries) {
			current = append(current, ackID)
		} else {
			stale[ackID] = "PERMANENT_FAILURE_INVALID_ACK_ID"
		}
	}
	request.AckIds = current
	reply, err := s.GServer.Acknowledge(ctx, request)
	if err != nil || len(stale) == 0 {
		return reply, err
	}
	info := &errdetails.ErrorInfo{Reason: "EXACTLY_ONCE_ACKID_FAILURE", Metadata: stale}
	failure, _ := status.New(codes.InvalidArgument, "").WithDetails(info)
	return nil, failure.Err()
}

// Seek empties the subscription and publishes copies, which the topic's other subscriptions get too.
// pstest's own makes the next pull crash.
func (s *server) Seek(ctx context.Context, request *pb.SeekRequest) (*pb.SeekResponse, error) {
	subscription, err := s.GetSubscription(ctx, &pb.GetSubscriptionRequest{Subscription: request.Subscription})
	if err == nil {
		_, err = s.DeleteSubscription(ctx, &pb.DeleteSubscriptionRequest{Subscription: request.Subscription})
	}
	if err == nil {
		_, err = s.CreateSubscription(ctx, subscription)
	}
	if err != nil {
		return nil, err
	}
	for _, m := range s.fake.Messages() {
		_, isCopy := s.copies.Load(m.ID)
		if m.Topic == subscription.Topic && !isCopy && !m.PublishTime.Before(request.GetTime().AsTime()) {
			s.copies.Store(s.fake.PublishOrdered(m.Topic, m.Data, m.Attributes, m.OrderingKey), true)
		}
	}
	return &pb.SeekResponse{}, nil
}

func main() {
	listener, err := net.Listen("tcp", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	fake := pstest.NewServerWithAddress("127.0.0.1:0")
	mended := &server{GServer: &fake.GServer, fake: fake}
	front := grpc.NewServer(grpc.MaxRecvMsgSize(11 << 20))
	pb.RegisterPublisherServer(front, mended)
	pb.RegisterSubscriberServer(front, mended)
	log.Fatal(front.Serve(listener))
}
