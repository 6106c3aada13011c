package throttle

import "testing"

func TestAControllersSwitchBeatsThatOfTheProcess(t *testing.T) {
	var o Options
	fs := flags(&o)
	if err := fs.Parse([]string{
		"--throttle-cancel-context", "--throttle-requeue-jitter=10%",
		"--throttle-controller=watches: Cancel-Context = No;polls:requeue-low-priority=true,requeue-jitter=25%",
	}); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]ControllerOptions{
		"watches": {RequeueJitter: 0.1},
		"polls":   {CancelContext: true, RequeueJitter: 0.25, RequeueLowPriority: true},
		"other":   {CancelContext: true, RequeueJitter: 0.1},
	} {
		s := o.resolve().For(name)
		got := ControllerOptions{CancelContext: s.CancelContext, RequeueJitter: s.RequeueJitter, RequeueLowPriority: s.RequeueLowPriority}
		if got != want {
			t.Errorf("%s has %+v, want %+v", name, got, want)
		}
	}
	want := "polls:requeue-jitter=25%,requeue-low-priority=true;watches:cancel-context=false"
	if got := fs.Lookup("throttle-controller").Value.String(); got != want {
		t.Errorf("the flag reads %q, want %q", got, want)
	}
}
