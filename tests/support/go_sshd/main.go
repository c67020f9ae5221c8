// An SSH server on Go's own library, as Tailscale's and Teleport's are. It prints the port that it listens on.
//
// The user's name chooses how to log in: anyone, browser, key, code or impostor.
package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"time"

	"golang.org/x/crypto/ssh"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func admitIf(isRight bool) (*ssh.Permissions, error) {
	if isRight {
		return nil, nil
	}
	return nil, errors.New("refused")
}

func main() {
	authorized, _, _, _, _ := ssh.ParseAuthorizedKey(must(os.ReadFile("login.pub")))
	config := &ssh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(must(ssh.ParsePrivateKey(must(os.ReadFile("host_key")))))
	config.BannerCallback = func(c ssh.ConnMetadata) string {
		if c.User() == "browser" {
			return "To authenticate, visit the page approve\n"
		}
		return ""
	}
	config.NoClientAuthCallback = func(c ssh.ConnMetadata) (*ssh.Permissions, error) {
		for _, err := os.Stat("approved"); c.User() == "browser" && err != nil; _, err = os.Stat("approved") {
			time.Sleep(20 * time.Millisecond)
		}
		return admitIf(c.User() == "anyone" || c.User() == "browser")
	}
	config.PublicKeyCallback = func(c ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		return admitIf(c.User() == "key" && bytes.Equal(key.Marshal(), authorized.Marshal()))
	}
	config.KeyboardInteractiveCallback = func(c ssh.ConnMetadata, ask ssh.KeyboardInteractiveChallenge) (*ssh.Permissions, error) {
		questions := []string{"Password: ", "Verification code: "}
		if c.User() == "impostor" {
			questions[1] = "\nEnter passphrase for key '" + must(os.Getwd()) + "/login': "
		}
		answers, err := ask("", "", questions, []bool{false, false})
		if err == nil {
			fmt.Println(answers)
		}
		return admitIf(err == nil && answers[0] == "sesame" && answers[1] == "123")
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Println(listener.Addr().(*net.TCPAddr).Port)
	for {
		go serve(must(listener.Accept()), config)
	}
}

func serve(line net.Conn, config *ssh.ServerConfig) {
	defer line.Close()
	_, channels, requests, err := ssh.NewServerConn(line, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	for offered := range channels {
		channel, requests, _ := offered.Accept()
		for request := range requests {
			request.Reply(request.Type == "exec", nil)
			if request.Type == "exec" {
				go run(channel, string(request.Payload[4:]))
			}
		}
	}
}

func run(channel ssh.Channel, text string) {
	defer channel.Close()
	command := exec.Command("/bin/sh", "-c", text)
	command.Env = []string{"PATH=/usr/bin:/bin", "HOME=" + must(os.Getwd())}
	command.Stdout, command.Stderr = channel, channel.Stderr()
	input := must(command.StdinPipe())
	go func() {
		io.Copy(input, channel)
		input.Close()
	}()
	command.Run()
}
